"""Scores text: every token once, each document from a fresh row, in overlapping windows."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from jax.sharding import Mesh

from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.parallel import meshes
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


class Scorer:
    def __init__(
        self, abstract_model: AbstractModel[Any], mesh: Mesh, batch_size: int | None = None
    ):
        def summed(parameters: Parameters, rows: Any) -> Any:
            tokens, real, scored = rows
            return abstract_model.bind(parameters).score(tokens, real).sum(axis=1, where=scored)

        self._summed = meshes.by_rows(summed, mesh)
        self._devices, self._batch_size = mesh.size, batch_size

    def __call__(
        self, parameters: Parameters, corpus: Corpus, windows: np.ndarray, longest_row: int
    ) -> tuple[float, int, int]:
        """Returns the loss in nats, and the tokens and bytes that it covers."""
        nats, count, text_bytes, pending = 0.0, 0, 0, np.zeros(0)
        for tokens, real, scored in self._batches(corpus, windows, longest_row):
            # Read one batch late, so that the device has work meanwhile.
            previous, pending = pending, self._summed(parameters, (tokens, real, scored))
            nats += np.asarray(previous).sum(dtype=np.float64)
            count += int(scored.sum())
            text_bytes += corpus.dataset.tokenizer.count_bytes(tokens[scored])
        return float(nats + np.asarray(pending).sum(dtype=np.float64)), count, text_bytes

    def _batches(self, corpus: Corpus, windows: np.ndarray, longest_row: int) -> Iterator[Any]:
        for length, group in _by_length(windows, longest_row):
            rows = self._batch_size or self._devices * max(1, _TOKENS_PER_DEVICE // length)
            rows += -rows % self._devices
            for i in range(0, len(group), rows):
                tokens = np.zeros((rows, length), np.int32)
                real, scored = np.zeros((2, rows, length), bool)
                for row, (start, first, stop) in enumerate(group[i : i + rows]):
                    tokens[row, : stop - start] = corpus.dataset.read(start, stop)
                    real[row, : stop - start] = scored[row, first - start : stop - start] = True
                yield tokens, real, scored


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
