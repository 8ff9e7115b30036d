"""The vectors by which stored answers are found: one for each pair, and one for each detail."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from longloom.common.base.files import cached_folder
from longloom.gpt2_qa.metrics import words
from longloom.gpt2_qa.sentences import SentenceEncoder, unit

_FEWEST_WORDS = 6  # `Yes, you can.` and `9:30` do not say what they are about, and would mislead.
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|(?<=[。！？])|\n")  # noqa: RUF001


class Key(NamedTuple):
    answer: str
    texts: list[str]
    """The key is the sum of their vectors."""
    title: str
    """What a reranker is shown. It does as well with a question alone as with its answer."""


def pair_key(question: str, answer: str) -> Key:
    """It points halfway between the two, which beats either alone. The question may be empty."""
    if not question:
        return Key(answer, [answer], answer)
    return Key(answer, [question, answer] if _is_telling(answer) else [question], question)


def detail_keys(pairs: Sequence[Sequence[str]]) -> list[Key]:
    """One fact is lost in the vector of a paragraph, so each of its sentences gets a key too.

    In it, the sentence counts twice as much as the question. A sentence that several answers have,
    such as a closing courtesy, points to none of them.
    """
    sentences = {answer: _sentences(answer) for _, answer in pairs}
    counts = collections.Counter(text for own in sentences.values() for text in own)
    return [
        Key(answer, list(filter(None, [question, sentence, sentence])), f"{question} {sentence}")
        for question, answer in pairs
        for sentence in sentences[answer]
        if len(sentences[answer]) > 1 and counts[sentence] == 1
    ]


def key_vectors(encoder: SentenceEncoder, keys: list[Key]) -> np.ndarray:
    rows = [key.texts for key in keys]

    def write(folder: Path) -> None:
        texts = sorted({text for row in rows for text in row})
        vectors = dict(zip(texts, encoder.vectors(texts), strict=True))
        sums = [sum(vectors[text] for text in row) for row in rows]
        np.save(folder / "keys.npy", unit(np.array(sums)))

    return np.load(cached_folder("choices", [encoder.fingerprint.whole, rows], write) / "keys.npy")


def _sentences(answer: str) -> list[str]:
    parts = map(str.strip, _SENTENCE_END.split(answer))
    return list(dict.fromkeys(filter(_is_telling, parts)))


def _is_telling(text: str) -> bool:
    return len(words(text)) >= _FEWEST_WORDS
