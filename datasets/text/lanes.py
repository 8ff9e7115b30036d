"""Lanes: each row of a batch reads whole documents in order, a segment at a time.

The plan is global, and follows from the seed and the documents' lengths. So a step's number is all
that a checkpoint needs to find every lane's position, and any row can be read on its own.
"""

import dataclasses
import functools
import heapq
import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from longloom.common.base.shard import WHOLE, Shard
from longloom.datasets.text.corpus import Corpus
from longloom.datasets.text.matches import Matches

_SEARCH_TOKENS = 1 << 20


class Place(NamedTuple):
    document: int
    segment: int
    epoch: int


class Segments(NamedTuple):
    """One step's rows. A lane that has nothing left to read has document -1, and scores nothing."""

    inputs: np.ndarray
    labels: np.ndarray
    scored: np.ndarray
    start: np.ndarray
    document: np.ndarray
    epoch: np.ndarray
    text_bytes: np.ndarray
    positions: np.ndarray
    """Where each label stands in its document."""
    candidates: Any = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Labelling:
    """How a document becomes inputs and labels."""

    segment: int
    start_token: bool = True
    """Without one, a document's first token is only an input, and id 0 counts as padding."""
    end_token: bool = True
    score_first: bool = True
    """Whether a label counts that is the first input of the next segment."""
    markers: tuple[Sequence[int], Sequence[int]] = ((), ())
    """The loss runs from the first start marker through the first end marker."""


class Plan:
    """Gives each free lane the next unread document, in row order. Without a seed: one pass."""

    def __init__(self, segments: np.ndarray, lanes: int, seed: int | None):
        self._segments, self._lanes, self._seed = segments, lanes, seed
        self._lock = threading.Lock()
        self._rewind()

    def _rewind(self) -> None:
        self._step, self._unread = 0, self._stream()
        self._free = [(0, lane) for lane in range(self._lanes)]
        self._taken: list[tuple[int, int, int] | None] = [None] * self._lanes

    def at(self, step: int) -> list[Place | None]:
        """Asked in order it takes constant time. Going back replays the plan from its start."""
        with self._lock:
            if step < self._step:
                self._rewind()
            self._step = step
            while self._free and self._free[0][0] <= step:
                begins, lane = heapq.heappop(self._free)
                self._taken[lane] = None
                for document, epoch in itertools.islice(self._unread, 1):
                    self._taken[lane] = (document, begins, epoch)
                    heapq.heappush(self._free, (begins + int(self._segments[document]), lane))
            return [taken and Place(taken[0], step - taken[1], taken[2]) for taken in self._taken]

    def _stream(self) -> Iterator[tuple[int, int]]:
        count = len(self._segments)
        if self._seed is None:
            yield from zip(range(count), itertools.repeat(0))
            return
        for epoch in itertools.count():
            order = np.random.default_rng([self._seed, epoch]).permutation(count)
            yield from zip(map(int, order), itertools.repeat(epoch))


class Lanes:
    """Batches by step number."""

    def __init__(
        self,
        corpus: Corpus,
        labelling: Labelling,
        lanes: int,
        seed: int | None,
        matches: Matches | None = None,
    ):
        self._dataset, self._labelling, self._lanes = corpus.dataset, labelling, lanes
        self._starts, self._matches = corpus.starts, matches
        self._stops = corpus.stops if labelling.end_token else corpus.text_stops
        self.lengths = self._stops - self._starts
        self.segments = np.maximum(1, -(-self.lengths // labelling.segment))
        self.plan = Plan(self.segments, lanes, seed)
        self._loss_span = functools.lru_cache(2 * lanes)(self._find_loss_span)

    def __iter__(self) -> Iterator[Segments]:
        batches = map(self.read, itertools.count())
        return itertools.takewhile(lambda batch: (batch.document >= 0).any(), batches)

    def read(self, step: int, shard: Shard = WHOLE) -> Segments:
        places = self.plan.at(step)[shard.of(self._lanes)]
        batch = jax.tree.map(lambda *rows: np.stack(rows), *map(self._row, places))
        return batch._replace(candidates=self._matches and self._matches.at(batch.candidates))

    def spans(self, steps: int) -> np.ndarray:
        """Returns (start, stop) in the stream for each document, as far as some steps read it."""
        read = np.zeros_like(self.lengths)
        for step in range(steps):
            for place in filter(None, self.plan.at(step)):
                read[place.document] += self._labelling.segment
        stops = np.minimum(self._starts + read, self._stops)
        return np.stack([self._starts, stops], axis=1)[read > 0]

    def _row(self, place: Place | None) -> Segments:
        size, (document, number, epoch) = self._labelling.segment, place or Place(-1, 0, 0)
        ids, scored = np.zeros(size + 1, np.int32), np.zeros(size, bool)
        first = number * size - self._labelling.start_token  # The first input's position.
        labels = np.arange(first + 1, first + 1 + size, dtype=np.int32)
        matched = np.zeros(size, np.int64)  # The positions whose candidates `read` looks up.
        if place:
            low, high = max(first, 0), min(first + size + 1, self.lengths[document])
            offset = self._starts[document]
            ids[low - first : high - first] = self._dataset.read(offset + low, offset + high)
            if self._matches:
                stretch = offset + first + 1, offset + high
                matched[: high - first - 1] = self._matches.positions(*stretch)
            begin, end = self._loss_span(document)
            scored = (labels >= begin) & (labels < end)
        if not self._labelling.start_token:
            scored &= (ids[:-1] > 0) & (ids[1:] > 0)
        scored[-1] &= self._labelling.score_first
        text_bytes = self._dataset.tokenizer.count_bytes(ids[1:][scored])
        document, epoch, text_bytes = np.array([document, epoch, text_bytes], np.int32)
        start = np.array(number == 0)
        return Segments(
            ids[:-1], ids[1:], scored, start, document, epoch, text_bytes, labels, matched
        )

    def _find_loss_span(self, document: int) -> tuple[int, int]:
        opening, closing = self._labelling.markers
        length = int(self.lengths[document])
        begin = self._find(document, opening) if opening else 0
        if begin is None:
            return 0, length
        end = self._find(document, closing) if closing else None
        return begin, length if end is None or end < begin else end + len(closing)

    def _find(self, document: int, marker: Sequence[int]) -> int | None:
        start, stop = self._starts[document], self._stops[document]
        for low in range(start, stop - len(marker) + 1, _SEARCH_TOKENS):
            ids = self._dataset.read(low, min(stop, low + _SEARCH_TOKENS + len(marker) - 1))
            windows = np.lib.stride_tricks.sliding_window_view(ids, len(marker))
            if len(found := np.flatnonzero((windows == marker).all(axis=1))):
                return int(low - start + found[0])
        return None
