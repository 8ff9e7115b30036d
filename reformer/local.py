"""Local attention: a query sees the earlier keys of its own chunk and all of the chunk before."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from longloom.common.nn.blocks import TimeBlock
from longloom.common.nn.layers import drop, join_heads, linear, rotate, split_heads
from longloom.common.nn.norms import LayerNorm, rms_normalize
from longloom.common.nn.rngs import RowRngs
from longloom.reformer import attention
from longloom.reformer.attention import chunked, looking_back
from longloom.reformer.config import ModelConfig
from longloom.reformer.reversible import Real, Stream, WindowedSublayer

Heads = Float[Array, "batch head time d"]


class Draws(NamedTuple):
    weights: Float[Array, "chunk keys"] | None
    output: Float[Array, "batch 1 width"] | None


class Cache(NamedTuple):
    """Two chunks of keys and values. Position t lies in slot t modulo twice the chunk."""

    keys: Heads
    values: Heads


class LocalAttention(WindowedSublayer):
    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        embed = ("embed", config.width)
        keys = ("heads", config.heads * config.key_size)
        values = ("heads", config.heads * config.value_size)
        self.config = config
        self.norm = LayerNorm(config.width, config.norm_epsilon)
        self.query = linear(embed, keys, dtype=dtype, rngs=rngs)
        if not config.local_shared_qk:
            self.key = linear(embed, keys, dtype=dtype, rngs=rngs)
        self.value = linear(embed, values, dtype=dtype, rngs=rngs)
        self.out = linear(values, embed, zero=config.zero_outputs, dtype=dtype, rngs=rngs)

    def draw(self, rngs: RowRngs) -> Draws:
        config, chunk = self.config, self.config.local_chunk
        return Draws(
            rngs.fork(0).shared_dropout(config.local_dropout, chunk, 2 * chunk),
            rngs.fork(1).row_dropout(config.dropout, 1, config.width),
        )

    def halo(self, length: int) -> int:
        return min(self.config.local_chunk, length)

    def window(self, x: Stream, real: Real, draws: Draws) -> Stream:
        chunk = self.halo(x.shape[1] // 2)
        queries, keys, values = self._project(x)
        queries, keys = chunked(queries[:, :, chunk:], chunk), looking_back(keys, chunk)
        slots = jnp.arange(2 * chunk)
        attended = self._attend(
            queries,
            keys,
            looking_back(values, chunk),
            query_slots=slots[chunk:],
            key_slots=slots,
            real=looking_back(real, chunk).mT[:, None],
            dropout=None if draws.weights is None else draws.weights[:chunk, : 2 * chunk],
        )
        return drop(self._output(attention.unchunked(attended)), draws.output)

    def empty_cache(self, batch: int, capacity: int) -> Cache:
        config = self.config
        shape = (batch, config.heads, 2 * self.halo(capacity))
        sizes = (config.key_size, config.value_size)
        return Cache(*(jnp.zeros((*shape, size), self.query.dtype) for size in sizes))

    def decode(
        self, x: Stream, position: Array, draws: Draws, cache: Cache
    ) -> tuple[Stream, Cache]:
        chunk = cache.keys.shape[2] // 2
        query, key, value = self._project(x)
        slot = TimeBlock(position % (2 * chunk), 1)
        cache = Cache(slot.write(cache.keys, key), slot.write(cache.values, value))
        held = position - (position - jnp.arange(2 * chunk)) % (2 * chunk)
        first = (position // chunk - 1) * chunk
        attended = self._attend(
            query,
            *cache,
            query_slots=(position - first)[None],
            key_slots=held - first,
            real=held >= jnp.maximum(first, 0),
        )
        return self._output(attended), cache

    def _project(self, x: Stream) -> tuple[Heads, Heads, Heads]:
        x, heads = self.norm(x), self.config.heads
        queries = split_heads(self.query(x), heads)
        if self.config.local_shared_qk:
            keys = rms_normalize(queries)
        else:
            keys = split_heads(self.key(x), heads)
        return queries, keys, split_heads(self.value(x), heads)

    def _attend(
        self,
        queries: Array,
        keys: Array,
        values: Array,
        *,
        query_slots: Int[Array, " queries"],
        key_slots: Int[Array, " keys"],
        real: Array,
        dropout: Array | None = None,
    ) -> Array:
        """Slots count from the start of the earlier chunk, so that rotary angles stay small."""
        if self.config.positions == "rotary":
            queries, keys = rotate(queries, query_slots), rotate(keys, key_slots)
        distance = query_slots[:, None] - key_slots
        nearest = 1 if self.config.local_shared_qk else 0
        attended = attention.attend(
            queries,
            keys,
            values,
            visible=real & (distance >= nearest),
            itself=distance == 0,
            dropout=dropout,
        )
        return attended.values / attended.mass

    def _output(self, heads: Heads) -> Stream:
        return self.out(join_heads(heads)).astype(heads.dtype)
