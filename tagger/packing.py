"""Lays sentences into rows, end to end and whole, and groups the rows by their width."""

import bisect
import collections
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from longloom.common.base.shard import Shard

Rows = list[list[int]]
"""The numbers of the sentences in each row."""


class PackedRows(NamedTuple):
    """All three are -1 at padding."""

    items: Int[Any, "row place"]
    """Which item, such as a word, of all the sentences lies here."""
    positions: Int[Any, "row place"]
    sentences: Int[Any, "row place"]


def fill_rows(
    lengths: Sequence[int], narrowest: int, batch_rows: Callable[[int], int], packed: bool = True
) -> dict[int, Rows]:
    """Returns the rows of each width. Widths double, and `batch_rows(width)` rows make a batch.

    The longest sentence goes first, each into the row that it fills best.
    """
    by_width: dict[int, Rows] = {}
    by_room: dict[int, Rows] = collections.defaultdict(list)
    rooms: list[int] = []
    for number in sorted(range(len(lengths)), key=lambda number: -lengths[number]):
        length = lengths[number]
        if not rooms or rooms[-1] < length:
            width = narrowest
            while width < length:
                width *= 2
            by_room[width] = [[] for _ in range(batch_rows(width))]
            by_width.setdefault(width, []).extend(by_room[width])
            rooms.append(width)
        place = bisect.bisect_left(rooms, length)
        room = rooms[place]
        row = by_room[room].pop()
        row.append(number)
        if not by_room[room]:
            del rooms[place]
        if packed and room > length:
            if not by_room[room - length]:
                bisect.insort(rooms, room - length)
            by_room[room - length].append(row)
    return by_width


class Packer:
    def __init__(self, lengths: Sequence[int]):
        self._lengths = list(lengths)
        self._starts = np.cumsum([0, *lengths])

    def lay_out(self, rows: Rows, width: int) -> PackedRows:
        positions, sentences = np.full((2, len(rows), width), -1, np.int32)
        counting = np.arange(width)
        for i, row in enumerate(rows):
            start = 0
            for number in row:
                end = start + self._lengths[number]
                positions[i, start:end] = counting[: end - start]
                sentences[i, start:end] = number
                start = end
        items = np.where(positions < 0, -1, self._starts[sentences] + positions)
        return PackedRows(items, positions, sentences)

    def once(self, narrowest: int, rows: int, devices: int) -> Iterator[PackedRows]:
        """Yields every sentence. A batch has `rows` of the narrowest rows, or fewer wide ones."""

        def batch_rows(width: int) -> int:
            return devices * math.ceil(rows * narrowest / (width * devices))

        for width, filled in fill_rows(self._lengths, narrowest, batch_rows).items():
            for start in range(0, len(filled), batch_rows(width)):
                yield self.lay_out(filled[start : start + batch_rows(width)], width)

    def shuffled(
        self, narrowest: int, rows: int, packed: bool, seed: int
    ) -> tuple[Callable[[int, Shard], PackedRows], int]:
        """Returns a reader of each step's batch, and how many steps make an epoch.

        Each epoch, sentences of one length change places, and so do rows of one width.
        """
        plan = fill_rows(self._lengths, narrowest, lambda _: rows, packed)
        count = sum(map(len, plan.values())) // rows

        @functools.lru_cache(2)
        def epoch(number: int) -> list[tuple[Rows, int]]:
            rng = np.random.default_rng([seed, number])
            swapped = np.arange(len(self._lengths))
            by_length = np.lexsort((rng.random(len(swapped)), np.array(self._lengths)))
            swapped[np.argsort(self._lengths, kind="stable")] = by_length
            batches = [
                ([rng.permutation(swapped[filled[i]]).tolist() for i in chosen], width)
                for width, filled in plan.items()
                for chosen in rng.permutation(len(filled)).reshape(-1, rows)
            ]
            return [batches[i] for i in rng.permutation(count)]

        def read(step: int, shard: Shard) -> PackedRows:
            chosen, width = epoch(step // count)[step % count]
            return self.lay_out(chosen[shard.of(rows)], width)

        return read, count


def in_order(batches: Sequence[np.ndarray], layouts: Sequence[PackedRows]) -> np.ndarray:
    """Returns what these batches hold for each item, without the padding."""
    items = np.concatenate([layout.items[layout.items >= 0] for layout in layouts])
    parts = [batch[at.items >= 0] for batch, at in zip(batches, layouts, strict=True)]
    return np.concatenate(parts)[np.argsort(items)]
