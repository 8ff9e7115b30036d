"""Angular locality-sensitive hashing, and the sorted order that it gives."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Buckets = Int[Array, "batch head time round"]


def hash_vectors(
    vectors: Float[Array, "batch head time d"],
    rotations: Float[Array, "batch head d round columns"],
    factors: Sequence[int],
) -> Buckets:
    """Hashes once for each factor f, with its own f / 2 columns, and joins the digits."""
    vectors = jax.lax.stop_gradient(vectors).astype(rotations.dtype)
    projected = jnp.einsum("bhtd,bhdrc->bhtrc", vectors, rotations)
    buckets, column, place = jnp.int32(0), 0, 1
    for factor in factors:
        half = projected[..., column : column + factor // 2]
        digit = jax.lax.argmax(jnp.concatenate([half, -half], axis=-1), half.ndim - 1, jnp.int32)
        buckets, column, place = buckets + place * digit, column + factor // 2, place * factor
    return buckets


class Sorting(NamedTuple):
    """The rounds laid end to end, each sorted by bucket and then by position."""

    entries: Int[Array, "batch head sorted 1"]
    """What lies at each sorted place, as position * rounds + round."""
    places: Int[Array, "batch head time round"]
    """The inverse: where each position lies in each round."""


def sort_by_bucket(buckets: Buckets) -> Sorting:
    *lead, length, rounds = buckets.shape
    # A stable sort within each round: one key of bucket * length + position would overflow.
    positions = jnp.argsort(buckets.mT, axis=-1, stable=True).astype(jnp.int32)
    entries = (positions * rounds + jnp.arange(rounds, dtype=jnp.int32)[:, None]).reshape(*lead, -1)
    count = jnp.arange(length * rounds, dtype=jnp.int32)
    invert = jnp.vectorize(
        lambda order: count.at[order].set(count, unique_indices=True), signature="(n)->(n)"
    )
    return Sorting(entries[..., None], invert(entries).reshape(buckets.shape))
