"""Scores text: every token once, each document from a fresh row, in overlapping windows."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from longloom.common.language.network import MatchingNetwork, Network
from longloom.common.language.tally import Tally
from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.training.scorer import Scorer
from longloom.datasets.text.context import Group
from longloom.datasets.text.corpus import Corpus, count_within
from longloom.datasets.text.matches import NO_MATCH, Matches

_SHORTEST_ROW = 64
_TOKENS_PER_DEVICE = 4096
# Another row length means another compilation, which this much less padding repays.
_WORTH_COMPILING = 200_000


def plan_windows(corpus: Corpus, window: int, lead: int = 0) -> np.ndarray:
    """Returns (start, first scored, stop) in the stream for each window. End tokens are left out.

    A window after a document's first scores up to its last three quarters; the rest is context.
    So are a document's first `lead` tokens.
    """
    stops = corpus.text_stops
    starts, stops = corpus.starts[stops > corpus.starts], stops[stops > corpus.starts]
    stride = window - window // 4
    counts = 1 + np.maximum(0, -((window - (stops - starts)) // stride))
    nth = count_within(counts)
    start, end = np.repeat(starts, counts), np.repeat(stops, counts)
    stop = np.minimum(start + window + nth * stride, end)
    first = np.where(nth == 0, start, start + window + (nth - 1) * stride)
    first = np.maximum(first, start + lead)
    return np.stack([np.maximum(start, stop - window), first, stop], axis=1)[first < stop]


def thin_out(windows: np.ndarray, tokens: int) -> np.ndarray:
    """Returns evenly spaced windows that score about `tokens` tokens, or all if they are fewer."""
    share = tokens / (windows[:, 2] - windows[:, 1]).sum()
    if share >= 1:
        return windows
    return windows[np.linspace(0, len(windows) - 1, math.ceil(share * len(windows))).astype(int)]


class Windows(NamedTuple):
    """Arrays of rows, on the host or a device."""

    tokens: Any
    real: Any
    scored: Any
    document: Any
    first: Any
    """Where the first scored token stands in its document."""
    candidates: Any


class WindowScorer(Scorer[Windows]):
    def __init__(
        self,
        network: Callable[[Parameters], Network],
        abstract_model: AbstractModel[Any],
        mesh: Mesh,
    ):
        def score(parameters: Parameters, carried: None, rows: Windows) -> tuple[Array, None]:
            if rows.candidates is None:
                return network(parameters).score(rows.tokens, rows.real), None
            matching = cast(MatchingNetwork, network(parameters))
            return matching.score(rows.tokens, rows.real, rows.candidates), None

        super().__init__(score, abstract_model, mesh)

    def add_up(
        self, tally: Tally, parameters: Parameters, windows: Iterable[Windows], group: Group
    ) -> None:
        for rows, losses in self(parameters, windows):
            for i in np.flatnonzero(rows.scored.any(axis=1)):
                scored = rows.scored[i]
                positions = rows.first[i] - group.lead + np.arange(scored.sum())
                document = group.documents[rows.document[i]]
                tally.add(document, positions, rows.tokens[i][scored], losses[i][scored])


def batches(
    corpus: Corpus,
    windows: np.ndarray,
    longest_window: int,
    devices: int,
    batch_size: int | None = None,
    opening: Sequence[int] = (),
    matches: Matches | None = None,
) -> Iterator[Windows]:
    """Each row has the ids of `opening`, which are not scored, and then a window."""
    for length, group in _by_length(windows, longest_window):
        rows = batch_size or devices * max(1, _TOKENS_PER_DEVICE // length)
        rows += -rows % devices
        for i in range(0, len(group), rows):
            batch = _blank(rows, len(opening) + length, matches)
            batch.tokens[:, : len(opening)] = opening
            for row, (start, first, stop) in enumerate(group[i : i + rows]):
                end = len(opening) + stop - start
                batch.tokens[row, len(opening) : end] = corpus.dataset.read(start, stop)
                batch.real[row, :end] = True
                batch.scored[row, end - (stop - first) : end] = True
                batch.document[row] = np.searchsorted(corpus.starts, start, side="right") - 1
                batch.first[row] = first - corpus.starts[batch.document[row]]
                if matches:
                    batch.candidates[row, len(opening) : end] = matches.read(start, stop)
            yield batch


def _blank(rows: int, length: int, matches: Matches | None) -> Windows:
    real, scored = np.zeros((2, rows, length), bool)
    document, first = np.zeros((2, rows), np.int32)
    candidates = matches and np.full((rows, length, matches.matching.size), NO_MATCH, np.int32)
    return Windows(np.zeros((rows, length), np.int32), real, scored, document, first, candidates)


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
