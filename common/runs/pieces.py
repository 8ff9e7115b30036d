"""Arrays that span hosts are stored in pieces, each by a host that holds it.

A piece is named after its array and its place there, as in `words@0-128_64-96`.
"""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Sharding

from longloom.common.parallel import processes

Box = tuple[tuple[int, int], ...]
"""Where a piece starts and stops on each axis."""


def own_pieces(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what this process is to store. Over all processes, that is every value once."""
    pieces: dict[str, Any] = {}
    for name, x in arrays.items():
        if processes.is_at_hand(x):
            pieces |= {name: x} if processes.leads() else {}
            continue
        for shard in (shard for shard in x.addressable_shards if shard.replica_id == 0):
            place = "_".join(f"{start}-{stop}" for start, stop in _box(shard.index, x.shape))
            pieces[f"{name}@{place}"] = shard.data
    return pieces


class Pieces:
    """Puts stored arrays together: whole, or as much as this process's devices get by a layout."""

    def __init__(self, keys: Iterable[str], layout: Mapping[str, Sharding]):
        self._layout, self._boxes = layout, dict[str, dict[str, Box]]()
        for key in keys:
            name, _, place = key.partition("@")
            if place:
                spans = (span.partition("-") for span in place.split("_"))
                box = tuple((int(start), int(stop)) for start, _, stop in spans)
                self._boxes.setdefault(name, {})[key] = box

    def is_needed(self, key: str) -> bool:
        name = key.partition("@")[0]
        if name not in self._boxes or name not in self._layout:
            return True
        shape = self._shape(name)
        indices: Any = self._layout[name].addressable_devices_indices_map(shape).values()
        return any(_overlap(self._boxes[name][key], _box(index, shape)) for index in indices)

    def joined(self, stored: dict[str, np.ndarray]) -> dict[str, Any]:
        arrays: dict[str, Any] = {key: x for key, x in stored.items() if "@" not in key}
        for name, boxes in self._boxes.items():
            own = [(box, stored.pop(key)) for key, box in boxes.items() if key in stored]
            shape = self._shape(name)
            pasted = functools.partial(_pasted, own, shape)
            if name in self._layout:
                arrays[name] = jax.make_array_from_callback(shape, self._layout[name], pasted)
            else:
                arrays[name] = pasted((slice(None),) * len(shape))
        return arrays

    def _shape(self, name: str) -> tuple[int, ...]:
        return tuple(np.array(list(self._boxes[name].values()))[:, :, 1].max(axis=0).tolist())


def _box(index: tuple[slice, ...], shape: tuple[int, ...]) -> Box:
    return tuple(part.indices(size)[:2] for part, size in zip(index, shape, strict=True))


def _overlap(first: Box, second: Box) -> Box | None:
    common = tuple((max(a[0], b[0]), min(a[1], b[1])) for a, b in zip(first, second, strict=True))
    return common if all(start < stop for start, stop in common) else None


def _pasted(pieces: list[tuple[Box, np.ndarray]], shape: tuple[int, ...], index: Any) -> np.ndarray:
    wanted = _box(index, shape)
    result = np.empty([stop - start for start, stop in wanted], pieces[0][1].dtype)
    for box, piece in pieces:
        if common := _overlap(box, wanted):
            result[_within(common, wanted)] = piece[_within(common, box)]
    return result


def _within(inner: Box, outer: Box) -> tuple[slice, ...]:
    both = zip(inner, outer, strict=True)
    return tuple(slice(start - origin, stop - origin) for (start, stop), (origin, _) in both)
