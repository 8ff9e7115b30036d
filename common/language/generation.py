"""The `generate` driver of every language model: text in, text out."""

import codecs
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from longloom.common.base.errors import require
from longloom.common.base.logs import log
from longloom.common.hardware import explain_out_of_memory
from longloom.common.language.network import LanguageModel
from longloom.common.language.sampling import Request, Sampler, Sampling

_MEMORY_ADVICE = "Lower --batch_size or --max_tokens."


class Piece(NamedTuple):
    """More of a continuation. Continuations are numbered from 0, and arrive in order."""

    number: int
    prompt: str
    text: str
    last: bool


def generate(
    model: LanguageModel,
    prompts: Iterable[str],
    *,
    max_tokens: int | None = None,
    sampling: Sampling | None = None,
    samples: int = 1,
    batch_size: int = 8,
) -> list[str]:
    """Returns `samples` continuations of each prompt, without the prompt."""
    require(not isinstance(prompts, str), "`prompts` is a list of strings, not one string.")
    found = whole(model, prompts, max_tokens, sampling or Sampling(), samples, batch_size)
    return [text for _, text in found]


def whole(
    model: LanguageModel,
    prompts: Iterable[str],
    max_tokens: int | None,
    sampling: Sampling,
    samples: int,
    batch_size: int,
) -> Iterator[tuple[str, str]]:
    """Yields each prompt with a whole continuation."""
    sampler = Sampler(model, sampling)
    for batch, requests in _batches(model, prompts, max_tokens, samples, batch_size):
        with explain_out_of_memory(_MEMORY_ADVICE):
            rows = zip(*_spelled(model, sampler, requests), strict=True)
        for prompt, parts in zip(batch, rows, strict=True):
            yield prompt, model.tokenizer.to_text([*itertools.chain(*parts)])


def stream(
    model: LanguageModel,
    prompts: Iterable[str],
    max_tokens: int | None,
    sampling: Sampling,
    samples: int,
    batch_size: int,
) -> Iterator[Piece]:
    """Yields a batch's first continuation as it grows, and the others when the batch is done."""
    sampler = Sampler(model, sampling)
    for batch, requests in _batches(model, prompts, max_tokens, samples, batch_size):
        decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in batch]
        held = [""] * len(batch)
        with explain_out_of_memory(_MEMORY_ADVICE):
            for fresh in _spelled(model, sampler, requests):
                for row, ids in enumerate(fresh):
                    held[row] += decoders[row].decode(model.tokenizer.decode(ids))
                yield Piece(requests[0].number, batch[0], held[0], last=False)
                held[0] = ""
        for request, prompt, text, decoder in zip(requests, batch, held, decoders, strict=True):
            yield Piece(request.number, prompt, text + decoder.decode(b"", final=True), last=True)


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
    prompts: Iterable[str],
    max_tokens: int | None,
    samples: int,
    batch_size: int,
) -> Iterator[tuple[list[str], list[Request]]]:
    counts = {"max_tokens": max_tokens, "samples": samples, "batch_size": batch_size}
    for name, count in counts.items():
        require(count is None or count >= 1, f"--{name} {count} must be at least 1.")
    numbered = enumerate(prompt for prompt in prompts for _ in range(samples))
    while batch := list(itertools.islice(numbered, batch_size)):
        requests = [
            Request(*model.frame(model.tokenizer.encode(prompt), max_tokens), number)
            for number, prompt in batch
        ]
        longest = max(len(request.prompt) + request.max_tokens for request in requests)
        if model.trained_length and longest > model.trained_length:
            log.info(f"Sampling goes past the {model.trained_length:,} tokens of a trained row.")
        yield [prompt for _, prompt in batch], requests
