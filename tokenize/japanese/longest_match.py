"""Cuts a text into the longest known spellings of up to three characters, with NumPy."""

from collections.abc import Mapping

import numpy as np

LONGEST = 3
UNKNOWN = -1
_BITS = 21  # Of a code point.
_EMPTY = -1
_MULTIPLIER = -0x61C8864680B583EB  # 2**64 over the golden ratio, as a signed number.


def code_points(text: str) -> np.ndarray:
    return np.array([text]).view(np.uint32)[: len(text)].astype(np.int64)


def windows(codes: np.ndarray, length: int) -> np.ndarray:
    """Returns one number for each run of `length` code points."""
    keys = codes[: max(0, len(codes) - length + 1)]
    for i in range(1, length):
        keys = keys << _BITS | codes[i : i + len(keys)]
    return keys


def spelling_of(key: int, length: int) -> str:
    return "".join(chr(key >> _BITS * i & (1 << _BITS) - 1) for i in reversed(range(length)))


class Matcher:
    def __init__(self, spellings: Mapping[str, int]):
        self._singles = np.full(0x110000, UNKNOWN, np.int32)
        self._tables = {}
        for length in range(1, LONGEST + 1):
            chosen = [spelling for spelling in spellings if len(spelling) == length]
            keys = windows(code_points("".join(chosen)), length)[::length]
            ids = np.array([spellings[spelling] for spelling in chosen], np.int32)
            if length == 1:
                self._singles[keys] = ids
            elif chosen:
                self._tables[length] = _HashTable(keys, ids)

    def match(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns where each token starts, and its id. An unknown character is a token too."""
        ids, lengths = self._singles[codes], np.ones(len(codes), np.int8)
        for length, table in self._tables.items():
            places, found = table.find(windows(codes, length))
            ids[places], lengths[places] = found, length
        starts = _walk(lengths)
        return starts, ids[starts]


def _walk(lengths: np.ndarray) -> np.ndarray:
    """Returns the places that a walk from 0 visits, if it steps by the length at each.

    It is sure to visit a place that no step passes over, so it goes on from all those at once.
    """
    visited = np.ones(len(lengths) + 1, bool)
    for back in range(1, LONGEST):
        visited[back:-1] &= lengths[:-back] <= back
    front = np.flatnonzero(visited[:-1] & (lengths > 1))
    while len(front):
        front = front + lengths[front]
        front = front[~visited[front]]
        visited[front] = True
    return np.flatnonzero(visited[:-1])


class _HashTable:
    """Open addressing, with every key probed at once."""

    def __init__(self, keys: np.ndarray, values: np.ndarray):
        self._bits = (4 * len(keys)).bit_length()
        self._keys = np.full(1 << self._bits, _EMPTY, np.int64)
        self._values = np.zeros(1 << self._bits, np.int32)
        slots = self._slots(keys)
        while len(keys):
            free = self._keys[slots] == _EMPTY
            self._keys[slots[free]] = keys[free]
            won = self._keys[slots] == keys
            self._values[slots[won]] = values[won]
            keys, values, slots = keys[~won], values[~won], self._next(slots[~won])

    def find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the places of the known keys, and their values."""
        slots = self._slots(keys)
        places = np.flatnonzero(self._keys[slots] != _EMPTY)
        slots, found, values = slots[places], [places[:0]], [self._values[:0]]
        while len(places):
            stored = self._keys[slots]
            hit = stored == keys[places]
            found.append(places[hit])
            values.append(self._values[slots[hit]])
            further = ~hit & (stored != _EMPTY)
            places, slots = places[further], self._next(slots[further])
        return np.concatenate(found), np.concatenate(values)

    def _slots(self, keys: np.ndarray) -> np.ndarray:
        return keys * _MULTIPLIER >> 64 - self._bits & (1 << self._bits) - 1

    def _next(self, slots: np.ndarray) -> np.ndarray:
        return slots + 1 & (1 << self._bits) - 1
