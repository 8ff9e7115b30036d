"""Puts the nearest stored answers to a Flan-T5 as a multiple-choice question.

Unlike a sentence encoder it reads them together with the question, and can say that none fits.
"""

import string
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from longloom.common.base.errors import require
from longloom.common.base.logs import log
from longloom.common.base.text import TextReader, to_bytes
from longloom.common.language.encoders import TOKENIZER, find_encoder
from longloom.common.parallel.meshes import mesh_of
from longloom.gpt2_qa.t5 import T5
from longloom.tokenize.hugging_face import library_tokenizer

CANDIDATES = 5
_BEFORE, _AFTER, _NONE = "A customer asks:", "Which FAQ answers it?", "None of these"
_QUESTION_PIECES, _OPTION_PIECES = 96, 40
_WIDTHS = (80, 112, 160, 224, 336)


class Reranker:
    def __init__(self, name: str, mesh: Mesh):
        folder = find_encoder(name, "--reranker")
        self._t5 = T5(folder, mesh_of(mesh.local_devices[:1]), jnp.bfloat16)
        definition = TextReader().text(folder / TOKENIZER)
        self._tokenizer = library_tokenizer(definition, folder / TOKENIZER, read_tags=False)
        self._marks = [self._ids(f"({x})") for x in string.ascii_uppercase[: CANDIDATES + 1]]
        self._letters = [mark[1] for mark in self._marks if len(mark) == len("(A)")]
        require(
            len(set(self._letters)) == len(self._marks),
            f"--reranker {name} does not spell (A) in three pieces, as a Flan-T5 does.",
        )

    def warm_up(self) -> None:
        for width in _WIDTHS:
            self._t5.logits([0], width, self._marks[0][:1], self._letters)

    def nats(self, question: str, options: Sequence[str]) -> np.ndarray:
        """Returns how much likelier each option is than in a blind guess."""
        asked = self._ids(question)
        if len(asked) > _QUESTION_PIECES:
            log.warning(f"A question is reranked by its first {_QUESTION_PIECES} pieces alone.")
        prompt = [*self._ids(_BEFORE), *asked[:_QUESTION_PIECES], *self._ids(_AFTER)]
        for mark, option in zip(self._marks, [*options, _NONE], strict=False):
            prompt += mark + self._ids(option)[:_OPTION_PIECES]
        prompt += self._tokenizer.encode("").ids  # The end token.
        width = next((width for width in _WIDTHS if len(prompt) <= width), len(prompt))
        letters = self._letters[: len(options) + 1]
        logits = self._t5.logits(prompt, width, self._marks[0][:1], letters)
        return logits[:-1] - np.logaddexp.reduce(logits) + np.log(len(logits))

    def _ids(self, text: str) -> list[int]:
        whole = to_bytes(text, "A question").decode(errors="replace")
        return self._tokenizer.encode(whole, add_special_tokens=False).ids
