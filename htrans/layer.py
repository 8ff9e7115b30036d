"""One layer: a sliding window, and on request a memory, a recurrent state, or another's state."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from longloom.common.nn.blocks import TimeBlock
from longloom.common.nn.layers import drop, join_heads, turn
from longloom.common.nn.norms import RMSNorm
from longloom.common.nn.rngs import RowRngs
from longloom.htrans import attention, memory, positions, sliding
from longloom.htrans.attention import HIDDEN, Heads, KeysAndValues, attend
from longloom.htrans.config import DROPOUT_PLACES, ModelConfig
from longloom.htrans.dense import MLP, dense
from longloom.htrans.recurrence import Recurrence, States

Stream = Float[Array, "batch time width"]
Rows = Bool[Array, " batch"]

_DROPOUT_PERIOD = 128
_MEMORY_SCALE = 20.0


class Carried(NamedTuple):
    """What a layer hands from one stretch of a document to the next."""

    past: KeysAndValues
    """The last window, normalized but not rotated."""
    ring: memory.Ring | None
    state: States | None


def dropped(x: Stream, rate: float, rngs: RowRngs) -> Stream:
    """Dropout whose mask repeats along time, which spares most of the random draws."""
    mask = rngs.row_dropout(rate, min(x.shape[1], _DROPOUT_PERIOD), x.shape[2])
    return x if mask is None else drop(x, mask[:, jnp.arange(x.shape[1]) % mask.shape[1]])


class Layer(nnx.Module):
    def __init__(self, config: ModelConfig, index: int, dtype: DTypeLike, rngs: nnx.Rngs):
        embed, zero = ("embed", config.width), config.zero_outputs
        recurrent, has_bias = (
            config.is_recurrent(index),
            config.relative_positions in ("t5", "fourier"),
        )
        reads_state = recurrent or config.feedback_layer is not None
        self.config, self.dtype = config, dtype
        self.norm = RMSNorm(config.width, config.norm_epsilon)
        self.pairs = attention.KeyValueProjection(config, dtype, rngs)
        self.queries = attention.Queries(config, dtype, rngs)
        self.cross_queries = attention.Queries(config, dtype, rngs) if reads_state else None
        self.distance = positions.DistanceBias(config, rngs) if has_bias else None
        self.recurrence = Recurrence(config, dtype, rngs) if recurrent else None
        self.has_memory = config.has_memory(index)
        shifts = self.has_memory and config.memory_shift
        if shifts:
            sharpness = jnp.full(config.heads, math.log(_MEMORY_SCALE))
            self.memory_log_scale = nnx.Param(sharpness, axes=("heads",))
            if config.memory_threshold is not None:
                cosines = jnp.full(config.heads, config.memory_threshold, float)
                self.memory_threshold = nnx.Param(cosines, axes=("heads",))
        elif self.has_memory:
            self.memory_gate = nnx.Param(jnp.zeros(config.heads), axes=("heads",))
        joined = ("heads", (1 + shifts + reads_state) * config.heads * config.head_size)
        self.out = dense(joined, embed, dtype, rngs, zero=zero)
        self.mlp_norm = RMSNorm(config.width, config.norm_epsilon)
        self.mlp = MLP(config, embed, config.ff_width, dtype, rngs, zero=zero)

    def empty(self, batch: int) -> Carried:
        config = self.config
        ring = memory.empty(config, batch, self.dtype) if self.has_memory else None
        wide = jnp.promote_types(self.dtype, jnp.float32)
        state = jnp.zeros((batch, config.states, config.width), wide) if self.recurrence else None
        return Carried(self.blank(batch, config.window), ring, state)

    def blank(self, batch: int, length: int) -> KeysAndValues:
        shape = (batch, self.config.heads, length, self.config.head_size)
        return KeysAndValues(jnp.zeros(shape, self.dtype), jnp.zeros(shape, self.dtype))

    def begun(self, carried: Carried, start: Rows) -> Carried:
        """Forgets the last document in the rows that start a new one."""
        past, ring, state = carried
        forget = start | (not self.config.cache)
        past = jax.tree.map(lambda x: jnp.where(forget[:, None, None, None], 0, x), past)
        if ring and self.config.memory_reset:
            ring = memory.cleared(ring, start)
        if self.recurrence and state is not None:
            state = jnp.where(start[:, None, None], self.recurrence.initial[...], state)
        return Carried(past, ring, state)

    def __call__(
        self,
        x: Stream,
        carried: Carried,
        past_visible: Rows | None,
        fed_back: KeysAndValues | None,
        rngs: RowRngs,
    ) -> tuple[Stream, Carried]:
        """Runs whole windows. `past_visible` is None if every row sees its past."""
        config, (past, ring, state) = self.config, carried
        normed = self._dropped(self.norm(x), "pre_attention", rngs)
        queries, pairs = self.queries(normed), self.pairs(normed)
        seen = _joined(past, pairs)
        block = sliding.query_block(config)
        shape = (config.heads, block, config.window + block)
        heads = sliding.sliding_attention(
            config,
            self._rotated(queries, config.window + jnp.arange(x.shape[1])),
            seen._replace(keys=self._rotated(seen.keys, jnp.arange(seen.keys.shape[2]))),
            self._by_distance(),
            past_visible,
            rngs.fork(len(DROPOUT_PLACES)).shared_dropout(config.attention_dropout, *shape),
        )
        if ring:
            heads = self._remembering(heads, queries, pairs.keys, jnp.arange(x.shape[1]), ring)
            ring = memory.written(ring, pairs)
        if self.cross_queries:
            cross = self.cross_queries(normed)
            if self.recurrence:
                state, cross = self._recur(state, cross, seen, past_visible)
            else:
                assert fed_back
                cross = attend(cross, fed_back)
            heads = jnp.concatenate([heads, cross], axis=1)
        past = jax.tree.map(lambda x: x[:, :, -config.window :], pairs)
        return self._finish(x, heads, rngs), Carried(past, ring, state)

    def decode(
        self,
        x: Stream,
        place: Array,
        carried: Carried,
        pending: KeysAndValues,
        past_visible: Rows | None,
        offered: KeysAndValues | None,
    ) -> tuple[Stream, KeysAndValues]:
        """Runs the token at `place` in its stretch, and adds it to those `pending` there."""
        window, normed = self.config.window, self.norm(x)
        queries, offset = self.queries(normed), place % window
        pairs = self.pairs(normed)
        pending = jax.tree.map(TimeBlock(place, 1).write, pending, pairs)
        seen = _joined(carried.past, jax.tree.map(TimeBlock(place - offset, window).read, pending))
        slots = jnp.arange(2 * window)
        distance = window + offset - slots
        visible = (distance >= 0) & (distance <= window)
        if past_visible is not None:
            visible = visible & (past_visible[:, None, None, None] | (slots >= window))
        heads = attend(
            self._rotated(queries, window + offset[None]),
            seen._replace(keys=self._rotated(seen.keys, slots)),
            jnp.where(visible, self._by_distance()[:, None, distance.clip(0, window)], HIDDEN),
        )
        if carried.ring:
            heads = self._remembering(heads, queries, pairs.keys, offset[None], carried.ring)
        if self.cross_queries:
            assert offered
            heads = jnp.concatenate([heads, attend(self.cross_queries(normed), offered)], axis=1)
        return self._finish(x, heads, RowRngs.fixed(len(x))), pending

    def end_window(
        self, carried: Carried, pairs: KeysAndValues, past_visible: Rows | None
    ) -> Carried:
        """Does for a decoded window what `__call__` does for its own, but for the memory."""
        past, ring, state = carried
        if self.recurrence:
            assert state is not None
            state, _ = self.recurrence.update(state, _joined(past, pairs), past_visible)
        return Carried(pairs, ring, state)

    def _recur(
        self, state: Any, queries: Heads, seen: KeysAndValues, past_visible: Rows | None
    ) -> tuple[States, Heads]:
        """Tokens read the state from before their own window, which keeps them causal."""
        window, length, recurrence = self.config.window, queries.shape[2], self.recurrence
        assert recurrence

        def one_window(state: States, start: Array) -> tuple[States, Heads]:
            visible = None if past_visible is None else past_visible | (start > 0)
            tokens = jax.tree.map(TimeBlock(start, 2 * window).read, seen)
            state, offered = recurrence.update(state, tokens, visible)
            return state, attend(TimeBlock(start, window).read(queries), offered)

        starts = jnp.arange(0, length, window)
        state, heads = jax.lax.scan(one_window, state, starts, unroll=not self.config.scans(length))
        return state, jnp.moveaxis(heads, 0, 2).reshape(queries.shape)

    def _remembering(
        self, local: Heads, queries: Heads, keys: Heads, places: Array, ring: memory.Ring
    ) -> Heads:
        config, weighing = self.config, queries
        if config.memory_shift:
            return jnp.concatenate([local, self._what_followed(keys, ring)], axis=1)
        if "rotated_memory" in config.quirks:
            weighing = self._rotated(queries, places % config.window)
        if config.normalize_keys:  # A negative scale must not turn the nearest into the farthest.
            queries = jnp.where(self.queries.scale[...][:, None, None] < 0, -queries, queries)
        share = jax.nn.sigmoid(self.memory_gate[...])[:, None, None].astype(local.dtype)
        return (1 - share) * local + share * memory.recall(config, ring, queries, weighing)

    def _what_followed(self, keys: Heads, ring: memory.Ring) -> Heads:
        """Keys look for keys, so equal contexts match from the first step."""
        config, scale = self.config, jnp.exp(self.memory_log_scale[...])
        weighing = scale[:, None, None].astype(keys.dtype) * keys
        least = None if config.memory_threshold is None else scale * self.memory_threshold[...]
        return memory.recall(config, ring, keys, weighing, least)

    def _by_distance(self) -> Float[Array, "head distance"]:
        config = self.config
        bias = jnp.zeros((config.heads, config.window + 1))
        bias = self.queries.scaled(self.distance()) if self.distance else bias
        return bias.at[:, 0].set(HIDDEN) if "no_self" in config.quirks else bias

    def _rotated(self, x: Heads, places: Array) -> Heads:
        config = self.config
        if config.relative_positions != "rotary":
            return x
        return turn(x, positions.angles(config.window + config.stretch, config.head_size)[places])

    def _finish(self, x: Stream, heads: Heads, rngs: RowRngs) -> Stream:
        x += self._dropped(self.out(join_heads(heads)), "post_attention", rngs)
        normed = self._dropped(self.mlp_norm(x), "pre_feed_forward", rngs)
        return x + self._dropped(self.mlp(normed), "post_feed_forward", rngs)

    def _dropped(self, x: Stream, place: str, rngs: RowRngs) -> Stream:
        rate = self.config.dropout if place in self.config.dropout_places else 0.0
        return dropped(x, rate, rngs.fork(DROPOUT_PLACES.index(place)))


def _joined(earlier: KeysAndValues, later: KeysAndValues) -> KeysAndValues:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=2), earlier, later)
