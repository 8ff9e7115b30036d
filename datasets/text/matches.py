"""Matches: what followed the last few tokens, the latest times that they stood in this document.

Each position has a link back to the last one with the same n tokens before it, for several orders
n. The links of a corpus are found once, so that any piece of it can be read with its matches.
common/nn/match_index.py finds the same ones token by token.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from longloom.common.base.cache import cache_folder
from longloom.common.base.errors import require
from longloom.common.base.logs import ThrottledLog
from longloom.datasets.text.corpus import Corpus, count_within
from longloom.datasets.text.wrapping import Wrapping, unwrapped

NO_MATCH = -1
REACH = 1 << 21
"""A longer document starts afresh after each this many tokens, which bounds the memory."""
LONGEST_ORDER = 64
MULTIPLIERS = np.random.default_rng(0).integers(2**32, size=LONGEST_ORDER, dtype=np.uint32) | 1
"""The hash of a context is its product with these, the nearest token first."""
_THREADS, _POSITIONS_AT_ONCE = 8, 4096


class Matching(NamedTuple):
    orders: tuple[int, ...]
    depth: int
    """How many of the latest places count, for each order."""
    wrapping: Wrapping | None = None

    @property
    def size(self) -> int:
        return len(self.orders) * self.depth

    def check(self) -> None:
        orders = list(self.orders)
        require(
            orders == sorted(set(orders) & set(range(1, LONGEST_ORDER + 1))),
            f"model.matches={self.orders} must be rising numbers from 1 to {LONGEST_ORDER}.",
        )
        require(self.depth >= 1, f"model.match_depth={self.depth} must be at least 1.")


class Matches:
    """The links of a corpus, in a temporary file: four bytes a token for each order, and four."""

    def __init__(self, corpus: Corpus, matching: Matching, reach: int | None = None):
        """With a `reach`, places that lie further back are left out."""
        self.matching, self._reach = matching, reach
        self._spans = corpus.select(np.argsort(corpus.starts)).cut(REACH)
        offsets, progress = self._spans.offsets, ThrottledLog()
        blocks = np.flatnonzero(np.diff(offsets[:-1] // REACH)) + 1
        with tempfile.TemporaryFile(dir=cache_folder("matches")) as file:
            for block in np.split(np.arange(len(offsets) - 1), blocks):
                progress.tell(f"Found the matches of {offsets[block[0]]:,} tokens.")
                file.write(_link(self._spans.select(block), matching).data)
            file.flush()
            self._table = np.asarray(np.memmap(file, np.int32, "r"))

    def read(self, start: int, stop: int) -> np.ndarray:
        """Returns [time, order x depth] for a stretch of the dataset's stream, the latest first."""
        return self.at(self.positions(start, stop))

    def positions(self, start: int, stop: int) -> np.ndarray:
        """Returns those of a stretch, for `at`. Position 0 has no matches, so it can pad them."""
        span = np.searchsorted(self._spans.starts, start, side="right") - 1
        return np.arange(start, stop) + self._spans.offsets[span] - self._spans.starts[span]

    def at(self, positions: np.ndarray) -> np.ndarray:
        """Takes a whole batch. One thread, waiting for memory, could not feed an accelerator."""
        parts = np.array_split(positions.ravel(), max(1, positions.size // _POSITIONS_AT_ONCE))
        with ThreadPoolExecutor(_THREADS) as pool:
            found = list((pool.map if len(parts) > 1 else map)(self._followed, parts))
        return np.concatenate(found).reshape(*positions.shape, self.matching.size)

    def _followed(self, positions: np.ndarray) -> np.ndarray:
        orders, depth = len(self.matching.orders), self.matching.depth
        found = np.empty((depth, orders, len(positions)), np.int32)
        columns = np.arange(orders)[:, None]
        links = positions * (orders + 1) + columns
        behind = np.zeros(links.shape, np.int32)
        for latest in range(depth):
            distances = self._table.take(links)
            links -= distances * (orders + 1)
            behind += distances
            exists = (distances > 0) & (behind <= (self._reach or REACH))
            found[latest] = np.where(exists, self._table.take(links + (orders - columns)), NO_MATCH)
        return found.T.reshape(len(positions), self.matching.size)


def find_matches(
    corpus: Corpus, matching: Matching | None, reach: int | None = None
) -> Matches | None:
    return Matches(corpus, matching, reach) if matching else None


def _link(spans: Corpus, matching: Matching) -> np.ndarray:
    """Returns a row for each position: how far back each order's link goes, or 0, and its token."""
    orders = matching.orders
    within = count_within(spans.stops - spans.starts).astype(np.int32)
    table = np.zeros((len(orders) + 1, spans.size), np.int32)
    table[-1] = spans.read(0, spans.size)
    tokens = unwrapped(matching.wrapping, table[-1]).astype(np.uint32)
    hashes = np.zeros_like(tokens)
    for order in range(1, orders[-1] + 1):
        earlier = np.where(within[order:] >= order, tokens[:-order], 0)
        hashes[order:] += earlier * MULTIPLIERS[order - 1]
        if order in orders:
            distances = _distances_to_equals(hashes)
            table[orders.index(order)] = np.where(distances <= within, distances, 0)
    return np.ascontiguousarray(table.T)


def _distances_to_equals(hashes: np.ndarray) -> np.ndarray:
    ordered = np.sort(hashes.astype(np.uint64) << 32 | np.arange(len(hashes), dtype=np.uint64))
    positions, equal = ordered.astype(np.int32), np.diff(ordered >> 32) == 0
    distances = np.zeros(len(hashes), np.int32)
    distances[positions[1:]] = np.diff(positions) * equal
    return distances
