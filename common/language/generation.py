"""Continues prompts with any language model: text in, text out."""

import codecs
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.hardware import explain_out_of_memory
from longloom.common.language.network import NO_IDS, LanguageModel, Prompt
from longloom.common.language.sampling import Request, Sampler, Sampling
from longloom.datasets.text.context import read_context


class Piece(NamedTuple):
    """More of a continuation. Continuations are numbered from 0, and arrive in order."""

    number: int
    prompt: Prompt
    text: str
    whole: str | None
    """In a continuation's last piece, all of it."""


def generate(
    model: LanguageModel,
    prompts: Iterable[Prompt],
    *,
    max_tokens: int | None = None,
    sampling: Sampling | None = None,
    samples: int = 1,
    batch_size: int = 8,
    on_piece: Callable[[Piece], object] = lambda piece: None,
    context: PathLike | None = None,
    encoding: str = "utf-8",
) -> list[str]:
    """Returns `samples` continuations of each prompt, without the prompt.

    The model reads the files of `context` before each prompt.
    `on_piece` sees a batch's first continuation as it grows, and the others when the batch is done.
    """
    require(not isinstance(prompts, str), "`prompts` is a list of strings, not one string.")
    continuer, continuations = Continuer(model, sampling or Sampling()), []
    lead = read_context(context, model.text_tokenizer, encoding)
    for piece in continuer(prompts, max_tokens, samples, batch_size, lead):
        on_piece(piece)
        if piece.whole is not None:
            continuations.append(piece.whole)
    return continuations


class Continuer:
    """Keeps the model placed and compiled from one call to the next."""

    def __init__(self, model: LanguageModel, sampling: Sampling):
        self._model, self._sampler = model, Sampler(model, sampling)

    def __call__(
        self,
        prompts: Iterable[Prompt],
        max_tokens: int | None,
        samples: int = 1,
        batch_size: int = 1,
        lead: np.ndarray = NO_IDS,
    ) -> Iterator[Piece]:
        model = self._model
        for batch, requests in _batches(model, lead, prompts, max_tokens, samples, batch_size):
            with explain_out_of_memory("Lower --batch_size or --max_tokens."):
                yield from _pieces(model, self._sampler, batch, requests)


def _pieces(
    model: LanguageModel, sampler: Sampler, prompts: list[Prompt], requests: list[Request]
) -> Iterator[Piece]:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    rows: list[list[int]] = [[] for _ in prompts]
    for fresh in _spelled(model, sampler, requests):
        for row, ids in zip(rows, fresh, strict=True):
            row.extend(ids)
        text = decoder.decode(model.tokenizer.decode(fresh[0]))
        yield Piece(requests[0].number, prompts[0], text, None)
    unseen = [decoder.decode(b"", final=True)]
    unseen += [model.tokenizer.decode(row).decode(errors="replace") for row in rows[1:]]
    for request, prompt, text, row in zip(requests, prompts, unseen, rows, strict=True):
        yield Piece(request.number, prompt, text, model.tokenizer.to_text(row))


def _spelled(
    model: LanguageModel, sampler: Sampler, requests: list[Request]
) -> Iterator[list[list[int]]]:
    before = [int(request.prompt[-1]) if len(request.prompt) else 0 for request in requests]
    for fresh in sampler.stream(requests):
        fresh = list(map(model.spelled, before, fresh))
        before = [ids[-1] if ids else last for last, ids in zip(before, fresh, strict=True)]
        yield fresh


def _batches(
    model: LanguageModel,
    lead: np.ndarray,
    prompts: Iterable[Prompt],
    max_tokens: int | None,
    samples: int,
    batch_size: int,
) -> Iterator[tuple[list[Prompt], list[Request]]]:
    counts = {"max_tokens": max_tokens, "samples": samples, "batch_size": batch_size}
    for name, count in counts.items():
        require(count is None or count >= 1, f"--{name} {count} must be at least 1.")
    numbered = enumerate(prompt for prompt in prompts for _ in range(samples))
    while batch := list(itertools.islice(numbered, batch_size)):
        requests = [
            Request(*model.frame(prompt, max_tokens, lead), number) for number, prompt in batch
        ]
        longest = max(len(request.prompt) + request.max_tokens for request in requests)
        if model.trained_length and longest > model.trained_length and not model.matching:
            log.info(f"Sampling goes past the {model.trained_length:,} tokens of a trained row.")
        yield [prompt for _, prompt in batch], requests
