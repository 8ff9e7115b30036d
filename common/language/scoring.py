"""Scores text: every token once, each document from a fresh row, in overlapping windows."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Int

from longloom.common.language.network import Network
from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.training.scorer import Scorer
from longloom.datasets.text.corpus import Corpus, count_within

_SHORTEST_ROW = 64
_TOKENS_PER_DEVICE = 4096
# Another row length means another compilation, which this much less padding repays.
_WORTH_COMPILING = 200_000


def plan_windows(corpus: Corpus, window: int) -> np.ndarray:
    """Returns (start, first scored, stop) in the stream for each window. End tokens are left out.

    A window after a document's first scores up to its last three quarters; the rest is context.
    """
    stops = corpus.text_stops
    starts, stops = corpus.starts[stops > corpus.starts], stops[stops > corpus.starts]
    stride = window - window // 4
    counts = 1 + np.maximum(0, -((window - (stops - starts)) // stride))
    nth = count_within(counts)
    start, end = np.repeat(starts, counts), np.repeat(stops, counts)
    stop = np.minimum(start + window + nth * stride, end)
    first = np.where(nth == 0, start, start + window + (nth - 1) * stride)
    return np.stack([np.maximum(start, stop - window), first, stop], axis=1)


def thin_out(windows: np.ndarray, tokens: int) -> np.ndarray:
    """Returns evenly spaced windows that score about `tokens` tokens, or all if they are fewer."""
    share = tokens / (windows[:, 2] - windows[:, 1]).sum()
    if share >= 1:
        return windows
    return windows[np.linspace(0, len(windows) - 1, math.ceil(share * len(windows))).astype(int)]


def summarize(nats: float, tokens: int, text_bytes: int) -> dict[str, float]:
    return {
        "tokens": tokens,
        "bytes": text_bytes,
        "loss": nats / tokens,
        "perplexity": math.exp(min(nats / tokens, 700)),
        "bits_per_byte": nats / math.log(2) / max(text_bytes, 1),
    }


class Windows(NamedTuple):
    tokens: Int[Array, "batch time"]
    real: Bool[Array, "batch time"]
    scored: Bool[Array, "batch time"]


def window_scorer(
    network: Callable[[Parameters], Network], abstract_model: AbstractModel[Any], mesh: Mesh
) -> Scorer[Windows]:
    def score(parameters: Parameters, carried: None, rows: Windows) -> tuple[Array, None]:
        losses = network(parameters).score(rows.tokens, rows.real)
        return losses.sum(axis=1, where=rows.scored), None

    return Scorer(score, abstract_model, mesh)


def add_up(scores: Iterable[tuple[Windows, np.ndarray]], corpus: Corpus) -> tuple[float, int, int]:
    """Returns the loss in nats, and the tokens and bytes that it covers."""
    nats, tokens, text_bytes = 0.0, 0, 0
    for rows, sums in scores:
        nats += float(sums.sum(dtype=np.float64))
        tokens += int(rows.scored.sum())
        text_bytes += corpus.dataset.tokenizer.count_bytes(np.asarray(rows.tokens[rows.scored]))
    return nats, tokens, text_bytes


def batches(
    corpus: Corpus,
    windows: np.ndarray,
    longest_window: int,
    devices: int,
    batch_size: int | None = None,
    opening: Sequence[int] = (),
) -> Iterator[Windows]:
    """Each row has the ids of `opening`, which are not scored, and then a window."""
    for length, group in _by_length(windows, longest_window):
        rows = batch_size or devices * max(1, _TOKENS_PER_DEVICE // length)
        rows += -rows % devices
        for i in range(0, len(group), rows):
            tokens: Any = np.zeros((rows, len(opening) + length), np.int32)
            real, scored = np.zeros((2, *tokens.shape), bool)
            tokens[:, : len(opening)] = opening
            for row, (start, first, stop) in enumerate(group[i : i + rows]):
                end = len(opening) + stop - start
                tokens[row, len(opening) : end] = corpus.dataset.read(start, stop)
                real[row, :end] = True
                scored[row, end - (stop - first) : end] = True
            yield Windows(tokens, real, scored)


def _by_length(windows: np.ndarray, longest_row: int) -> Iterator[tuple[int, np.ndarray]]:
    """Groups windows under a few row lengths, so that short documents need little padding."""
    sizes = windows[:, 2] - windows[:, 0]
    length = min(longest_row, max(_SHORTEST_ROW, 1 << int(sizes.max() - 1).bit_length()))
    shorter, left = length // 2, np.ones(len(windows), bool)
    while shorter >= _SHORTEST_ROW:
        fits = sizes <= shorter
        if fits.sum() * (length - shorter) >= _WORTH_COMPILING:
            yield length, windows[left & ~fits]
            length, left = shorter, fits
        shorter //= 2
    yield length, windows[left]
