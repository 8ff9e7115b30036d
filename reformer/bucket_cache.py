"""What an LSH layer remembers while decoding: every vector, and each bucket's latest members."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from longloom.common.nn.blocks import TimeBlock
from longloom.reformer.config import ModelConfig
from longloom.reformer.hashing import Buckets

_NOBODY = -1


class BucketCache(NamedTuple):
    vectors: Float[Array, "batch head capacity query_and_value"]
    members: Int[Array, "batch head round bucket chunk"]
    """The positions of each bucket's latest members, oldest first."""


def empty(config: ModelConfig, batch: int, capacity: int, dtype: DTypeLike | None) -> BucketCache:
    members = (batch, config.heads, config.lsh_rounds, config.bucket_count, config.lsh_chunk)
    return BucketCache(
        jnp.zeros((batch, config.heads, capacity, config.key_size + config.value_size), dtype),
        jnp.full(members, _NOBODY, jnp.int32),
    )


def advance(
    config: ModelConfig, cache: BucketCache, vectors: Array, buckets: Buckets, position: Array
) -> tuple[BucketCache, Int[Array, "batch head candidates"]]:
    """Stores one token. Returns the positions that it sees, itself included, each once, or -1."""
    batch, heads, rounds = cache.members.shape[:3]
    own = (*jnp.ogrid[:batch, :heads, :rounds], buckets[:, :, 0])
    mates = cache.members[own]
    newest = jnp.full((batch, heads, rounds, 1), position, jnp.int32)
    cache = BucketCache(
        TimeBlock(position, 1).write(cache.vectors, vectors),
        cache.members.at[own].set(jnp.concatenate([mates[..., 1:], newest], axis=-1)),
    )
    # Trained in trax mode, a query also saw other buckets' keys. Like Trax's own decoder, let the
    # most recent tokens stand in for those.
    recent = position - jnp.arange(1 + (config.lsh_chunk if config.lsh_mode == "trax" else 0))
    seen = jnp.concatenate(
        [mates.reshape(batch, heads, -1), jnp.tile(recent, (batch, heads, 1))], axis=-1
    ).sort(axis=-1)
    repeated = jnp.diff(seen, axis=-1, prepend=_NOBODY) == 0
    return cache, jnp.where(repeated | (seen < 0), _NOBODY, seen)
