"""Training batches of a corpus. Batch n depends only on the seed, the data and n."""

from collections.abc import Callable
from typing import Any, NamedTuple

import grain
import jax
import numpy as np

from longloom.common.base.shard import Shard
from longloom.datasets.text.corpus import Corpus
from longloom.datasets.text.matches import Matches

_CROP_SHARE = 0.98


class Rows(NamedTuple):
    """Ids, with `real` False at padding, on the host or a device."""

    tokens: Any
    real: Any
    candidates: Any = None
    """Until `batch_reader` has looked them up, the positions that they belong to."""


def packed_rows(
    corpus: Corpus, length: int, seed: int, matches: Matches | None = None
) -> grain.MapDataset[Rows]:
    """Full rows of documents joined by the end token. Every epoch covers every token.

    Each epoch cuts at other places, so that position tables cannot learn the text by heart. Its
    last row is filled from the first, unless that would put a token twice into one row.
    """
    count = -(-corpus.size // length)

    def row(index: int, number: int) -> Rows:
        shift = int(np.random.default_rng([seed, index // count]).integers(corpus.size))
        place = shift + number * length, min(length, corpus.size)
        positions = corpus.read(*place, matches.positions) if matches else None
        return _padded(corpus.read(*place), positions, 0, length)

    return epochs(count, seed).map_with_index(row)


def cropped_rows(
    corpus: Corpus, length: int, seed: int, matches: Matches | None = None
) -> grain.MapDataset[Rows]:
    """trax-reformer's rows: one document, cropped to 98% of the row, at a random place in it."""

    def row(index: int, number: int) -> Rows:
        draws = np.random.default_rng([seed, index])
        start, stop = corpus.starts[number], corpus.stops[number]
        size = min(stop - start, max(1, int(length * _CROP_SHARE)))
        start = draws.integers(start, stop - size, endpoint=True)
        offset = int(draws.integers(max(1, length - size)))
        positions = matches.positions(start, start + size) if matches else None
        return _padded(corpus.dataset.read(start, start + size), positions, offset, length)

    return epochs(len(corpus.starts), seed).map_with_index(row)


PACKINGS = {"packed": packed_rows, "cropped": cropped_rows}


def epochs(count: int, seed: int) -> grain.MapDataset[int]:
    # Not endless: Grain cannot count the batches of one row in an endless dataset.
    return grain.MapDataset.range(count).shuffle(seed).repeat(2**52 // count)


def batch_reader(
    rows: grain.MapDataset[Any], size: int, matches: Matches | None = None
) -> Callable[[int, Shard], Any]:
    """Returns a function that reads a share of a step's rows, and none of the others."""

    def read(step: int, shard: Shard) -> Any:
        own = [rows[number] for number in range(step * size, (step + 1) * size)[shard.of(size)]]
        batch = jax.tree.map(lambda *parts: np.stack(parts), *own)
        return batch._replace(candidates=matches.at(batch.candidates)) if matches else batch

    return read


def _padded(ids: np.ndarray, positions: np.ndarray | None, offset: int, length: int) -> Rows:
    row = Rows(ids, np.ones(len(ids), bool), positions)
    around = (offset, length - offset - len(ids))
    return jax.tree.map(lambda x: np.pad(x, around), row) if any(around) else row
