"""kNN memory (Wu et al., 2022): a ring of past keys and values for each row and head.

With `memory_shift`, a key is read with the next slot's value: what followed a place like this one.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from longloom.common.nn.layers import take_rows
from longloom.common.nn.tiling import tiling
from longloom.htrans.attention import Heads, KeysAndValues, attend, attend_above, hiding
from longloom.htrans.config import ModelConfig

_RUN_LENGTH = 16


class Ring(NamedTuple):
    pairs: KeysAndValues
    next_slot: Int[Array, " batch"]
    filled: Int[Array, " batch"]
    """Slots from here on hold nothing of this document, whatever numbers they contain."""


def empty(config: ModelConfig, batch: int, dtype: DTypeLike | None) -> Ring:
    shape = (batch, config.heads, config.memory_size, config.head_size)
    pairs = KeysAndValues(jnp.zeros(shape, dtype), jnp.zeros(shape, dtype))
    return Ring(pairs, jnp.zeros(batch, jnp.int32), jnp.zeros(batch, jnp.int32))


def cleared(ring: Ring, rows: Bool[Array, " batch"]) -> Ring:
    return Ring(ring.pairs, jnp.where(rows, 0, ring.next_slot), jnp.where(rows, 0, ring.filled))


def written(ring: Ring, pairs: KeysAndValues) -> Ring:
    """Writes over the oldest pairs. Their number divides the ring's size, so they never wrap."""
    size, count = ring.pairs.keys.shape[2], pairs.keys.shape[2]
    write = jax.vmap(lambda old, new, slot: jax.lax.dynamic_update_slice_in_dim(old, new, slot, 1))
    pairs = jax.lax.stop_gradient(pairs)
    return Ring(
        jax.tree.map(lambda old, new: write(old, new, ring.next_slot), ring.pairs, pairs),
        (ring.next_slot + count) % size,
        jnp.minimum(ring.filled + count, size),
    )


def nearest(config: ModelConfig, ring: Ring, queries: Heads) -> Int[Array, "batch head time k"]:
    """Returns slots: the k best, or the best of each of k groups, which is much quicker."""

    def one_row(row: tuple[Ring, Array]) -> Array:
        ring, queries = row
        scores = queries @ ring.pairs.keys.mT
        scores = jnp.where(_readable(config, ring, jnp.arange(scores.shape[-1])), scores, -jnp.inf)
        if config.retrieval == "exact":
            return jax.lax.top_k(scores, config.neighbors)[1]
        return _best_of_groups(scores, config.neighbors)

    rows = jax.lax.stop_gradient((ring, queries))
    if tiling().loops_over_cache_blocks:  # One row's scores stay in the cache.
        return jax.lax.map(one_row, rows)
    return jax.vmap(one_row)(rows)


def recall(
    config: ModelConfig,
    ring: Ring,
    selecting: Heads,
    weighing: Heads,
    threshold: Float[Array, " head"] | None = None,
) -> Heads:
    """Picks neighbours with one form of the queries, and attends to them with the other."""

    def weigh(queries: Heads, slots: Array) -> Heads:
        filled = _readable(config, ring, slots)
        value_slots = (slots + 1) % config.memory_size if config.memory_shift else slots
        keys, values = take_rows(ring.pairs.keys, slots), take_rows(ring.pairs.values, value_slots)
        found = KeysAndValues(keys * filled[..., None], values * filled[..., None])
        bias = hiding(filled | ("unmasked_empty" in config.quirks))[..., None, :]
        if threshold is None:
            return attend(queries[..., None, :], found, bias)[..., 0, :]
        least = threshold[:, None, None, None]
        return attend_above(least, queries[..., None, :], found, bias)[..., 0, :]

    batch, heads, length, size = selecting.shape
    # The backward pass keeps the neighbours, or the ring to fetch them from again if it is smaller.
    weighed = jax.checkpoint(weigh) if length * config.neighbors > config.memory_size else weigh

    def one_block(both: tuple[Heads, Heads]) -> Heads:
        return weighed(both[1], nearest(config, ring, both[0]))

    block = math.gcd(length, tiling().memory_queries)
    both = [
        jnp.moveaxis(x.reshape(batch, heads, -1, block, size), 2, 0) for x in (selecting, weighing)
    ]
    return jnp.moveaxis(jax.lax.map(one_block, tuple(both)), 0, 2).reshape(selecting.shape)


def _best_of_groups(scores: Float[Array, "*rest slot"], k: int) -> Int[Array, "*rest k"]:
    """Slot i is in group i % k. Finds each group's best run of slots, and then the best in it."""
    length = math.gcd(scores.shape[-1] // k, _RUN_LENGTH)
    runs = scores.reshape(*scores.shape[:-1], -1, length, k)
    run = _argmax(functools.reduce(jnp.maximum, jnp.unstack(runs, axis=-2)))
    inside = jnp.take_along_axis(runs, run[..., None, None, :], -3, mode="promise_in_bounds")
    return (run * length + _argmax(inside.squeeze(-3))) * k + jnp.arange(k)


def _argmax(scores: Float[Array, "*rest place k"]) -> Int[Array, "*rest k"]:
    """Two plain reductions, as XLA's own does not use the CPU's vector units."""
    count = scores.shape[-2]
    is_best = scores == scores.max(axis=-2, keepdims=True)
    places = jnp.arange(count, dtype=jnp.float32)[:, None]
    return jnp.where(is_best, places, count - 1).min(axis=-2).astype(jnp.int32)


def _readable(config: ModelConfig, ring: Ring, slots: Array) -> Bool[Array, "*batch head time k"]:
    filled = slots < ring.filled[..., None, None, None]
    if not config.memory_shift:
        return filled
    newest = (ring.next_slot - 1) % config.memory_size  # What follows it is not written yet.
    return filled & (slots != newest[..., None, None, None])
