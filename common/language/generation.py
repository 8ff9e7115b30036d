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

DEFAULT_TOKENS = 256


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
    pieces = stream(model, prompts, max_tokens, sampling or Sampling(), samples, batch_size)
    by_number = itertools.groupby(pieces, lambda piece: piece.number)
    return ["".join(piece.text for piece in group) for _, group in by_number]


def stream(
    model: LanguageModel,
    prompts: Iterable[str],
    max_tokens: int | None,
    sampling: Sampling,
    samples: int,
    batch_size: int,
) -> Iterator[Piece]:
    """Yields a batch's first continuation as it grows, and the others when the batch is done."""
    counts = {"max_tokens": max_tokens, "samples": samples, "batch_size": batch_size}
    for name, count in counts.items():
        require(count is None or count >= 1, f"--{name} {count} must be at least 1.")
    sampler = Sampler(model, sampling)
    numbered = enumerate(prompt for prompt in prompts for _ in range(samples))
    while batch := list(itertools.islice(numbered, batch_size)):
        requests = [_request(model, prompt, max_tokens, number) for number, prompt in batch]
        longest = max(len(request.prompt) + request.max_tokens for request in requests)
        if model.trained_length and longest > model.trained_length:
            log.info(f"Sampling goes past the {model.trained_length:,} tokens of a trained row.")
        decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in batch]
        held = [""] * len(batch)
        with explain_out_of_memory("Lower --batch_size or --max_tokens."):
            for fresh in sampler.stream(requests):
                for row, ids in enumerate(fresh):
                    held[row] += decoders[row].decode(model.tokenizer.decode(ids))
                yield Piece(*batch[0], held[0], last=False)
                held[0] = ""
        for row, text in enumerate(held):
            yield Piece(*batch[row], text + decoders[row].decode(b"", final=True), last=True)


def _request(model: LanguageModel, prompt: str, max_tokens: int | None, number: int) -> Request:
    ids = model.tokenizer.encode(prompt)
    require(len(ids) or model.start_token, "This model has no start token, so it needs a prompt.")
    room = model.position_limit - len(ids)
    wanted = max_tokens or max(1, min(DEFAULT_TOKENS, room))
    require(
        wanted <= room,
        f"The prompt's {len(ids):,} tokens and {wanted:,} more go past the position table of "
        f"{model.position_limit:,}. Shorten the prompt, or lower --max_tokens.",
    )
    return Request(ids, wanted, number)
