"""A choice of text from a dataset, and the split into training and held-out text."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Self

import numpy as np

from longloom.common.base.errors import require
from longloom.datasets.store.shards import TokenStore
from longloom.datasets.store.splits import held_out_groups

_HELD_OUT_SHARE = 20
_HELD_OUT_TOKENS = 65_536
_TAILS = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Corpus:
    """Spans of a dataset's stream. A span that reaches its document's end has the end token."""

    dataset: TokenStore
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def whole(cls, dataset: TokenStore) -> Self:
        return cls(dataset, np.append(0, dataset.ends[:-1]), dataset.ends)

    @property
    def size(self) -> int:
        """The number of ids, end tokens included."""
        return int(self.offsets[-1])

    @functools.cached_property
    def offsets(self) -> np.ndarray:
        """Where each span begins when all are laid end to end, and where the last one ends."""
        return np.append(0, np.cumsum(self.stops - self.starts))

    @functools.cached_property
    def text_stops(self) -> np.ndarray:
        """Where each span stops, without its end token."""
        return self.stops - np.isin(self.stops, self.dataset.ends)

    def select(self, spans: np.ndarray) -> Self:
        return type(self)(self.dataset, self.starts[spans], self.stops[spans])

    def cut(self, longest: int) -> Self:
        """Returns the same text in spans of at most `longest` ids."""
        counts = -((self.starts - self.stops) // longest)
        starts = np.repeat(self.starts, counts) + longest * count_within(counts)
        stops = np.minimum(starts + longest, np.repeat(self.stops, counts))
        return type(self)(self.dataset, starts, stops)

    def read(
        self, offset: int, count: int, source: Callable[[int, int], np.ndarray] | None = None
    ) -> np.ndarray:
        """Reads from the spans laid end to end, going round from the last to the first.

        `source` stands in for the dataset's `read`, and gives something else for each token.
        """
        source = source or self.dataset.read
        starts, stops, offsets = self._stretches
        parts = []
        while count:
            offset %= self.size
            i = np.searchsorted(offsets, offset, side="right") - 1
            start = starts[i] + offset - offsets[i]
            parts.append(source(start, min(stops[i], start + count)))
            offset, count = offset + len(parts[-1]), count - len(parts[-1])
        return np.concatenate(parts)

    @functools.cached_property
    def _stretches(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Spans that touch, merged, so that a row of short documents takes one read."""
        apart = self.starts[1:] != self.stops[:-1]
        first, last = np.append(True, apart), np.append(apart, True)
        return self.starts[first], self.stops[last], self.offsets[:-1][first]


def count_within(counts: np.ndarray) -> np.ndarray:
    """Returns 0 to n - 1 for each n in turn."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def hold_out(dataset: TokenStore, source: object) -> tuple[Corpus, Corpus]:
    """Returns training and held-out text. The split depends on the data alone.

    Whole documents are held out where enough of them are short, else the ends of the longest.
    Copies of a document share its fate.
    """
    whole = Corpus.whole(dataset)
    starts, stops = whole.starts, whole.stops
    wanted = max(2, min(whole.size // _HELD_OUT_SHARE, _HELD_OUT_TOKENS))
    # Checksums put the groups of equal documents in a fixed, shuffled order.
    _, first, group, copies = np.unique(
        dataset.checksums, return_index=True, return_inverse=True, return_counts=True
    )
    lengths = (stops - starts)[first]
    sizes = lengths * copies
    chosen = held_out_groups(sizes, wanted, largest=min(wanted, whole.size - 1))
    if 2 * sizes[chosen].sum() >= wanted:
        tails = lengths * chosen
    else:
        tails = np.zeros_like(lengths)
        longest = np.argsort(-lengths, kind="stable")[: min(_TAILS, wanted // 2)]
        longest = longest[lengths[longest] >= 4]
        require(
            len(longest),
            f"{source} is too short to hold out a part of it. Give more text, or --dev.",
        )
        tails[longest] = np.minimum(wanted // len(longest), lengths[longest] // 2)
    cuts = stops - tails[group]
    kept, held = cuts > starts, np.sort(first[tails > 0])
    return Corpus(dataset, starts[kept], cuts[kept]), Corpus(dataset, cuts[held], stops[held])
