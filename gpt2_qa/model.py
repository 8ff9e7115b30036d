"""GPT-2, Llama and Qwen as one decoder: over packed pairs for training, and with a cache.

Llama and Qwen have rotary positions, RMS norms, a gated MLP, and fewer key heads than query heads.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from longloom.common.language.network import next_token_losses
from longloom.common.nn import fsdp, layers
from longloom.common.nn.kv_cache import CacheUpdate, KVCache
from longloom.common.nn.norms import LayerNorm, RMSNorm
from longloom.common.nn.parameters import AbstractModel
from longloom.gpt2_qa import rotary
from longloom.gpt2_qa.config import ModelConfig
from longloom.gpt2_qa.lora import Projection
from longloom.gpt2_qa.packing import Row

Heads = Float[Array, "batch head time d"]
Stream = Float[Array, "*rest width"]


class Block(nnx.Module):
    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        self.config = config
        embed, heads = ("embed", config.width), ("heads", config.qkv_widths[0])
        hidden = ("mlp", config.hidden_width)
        project = functools.partial(
            Projection, config=config, bias=config.is_gpt2, dtype=dtype, rngs=rngs
        )
        self.attention_norm = _norm(config)
        self.qkv = project(embed, ("qkv", sum(config.qkv_widths)), bias=config.has_qkv_bias)
        self.out = project(heads, embed)
        self.ff_norm = _norm(config)
        self.up, self.down = project(embed, hidden), project(hidden, embed)
        if not config.is_gpt2:
            self.gate = project(embed, hidden)
        if config.has_head_norms:
            self.query_norm = RMSNorm(config.head_width, config.epsilon)
            self.key_norm = RMSNorm(config.head_width, config.epsilon)

    def project(self, x: Stream) -> Float[Array, "*rest all"]:
        return self.qkv(self.attention_norm(x))

    def heads(
        self, qkv: Float[Array, "batch time all"], positions: Int[Array, "#batch time"]
    ) -> tuple[Heads, Heads, Heads]:
        config, (queries, keys, _) = self.config, self.config.qkv_widths
        q, k, v = (
            layers.split_heads(x, x.shape[-1] // config.head_width)
            for x in jnp.split(qkv, [queries, queries + keys], axis=-1)
        )
        if config.has_head_norms:
            q, k = self.query_norm(q).astype(q.dtype), self.key_norm(k).astype(k.dtype)
        if config.is_gpt2:
            return q, k, v
        angles = positions[:, None, :, None] * jnp.asarray(rotary.frequencies(config))
        return layers.turn(q, angles), layers.turn(k, angles), v

    def finish(self, x: Stream, attended: Array) -> Stream:
        x = x + self.out(attended)
        normed, activation = self.ff_norm(x), layers.ACTIVATIONS[self.config.activation]
        if self.config.is_gpt2:
            return x + self.down(activation(self.up(normed)))
        return x + self.down(activation(self.gate(normed)) * self.up(normed))

    def over_pairs(self, x: Stream, row: Row, is_last: bool) -> Stream:
        """Only attention sees the pairs side by side and padded. The rest takes the packed row."""
        move: Callable[..., Array] = _take if len(row.shared) else layers.move_rows
        slots, positions = row.slots.ravel(), jnp.arange(row.slots.shape[1])[None]
        by_pair = move(self.project(x), slots, row.places).reshape(*row.slots.shape, -1)
        attended = layers.attend(*self.heads(by_pair, positions), None)
        attended = move(attended.reshape(len(slots), -1), row.places, slots)
        if is_last:
            x, attended = _take(x, row.scored), _take(attended, row.scored)
        return self.finish(x, attended)


class Gpt2(nnx.Module):
    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        self.config, self.dtype = config, dtype
        vocab = ("vocab", config.vocab_size)
        self.words = layers.table(vocab, config.width, rngs, 0.02)
        if config.is_gpt2:
            self.positions = layers.table(("position", config.context), config.width, rngs, 0.01)
        self.blocks = nnx.List([Block(config, dtype, rngs) for _ in range(config.layers)])
        self.final_norm = _norm(config)
        if not config.tied_output:
            self.output = layers.table(vocab, config.width, rngs, 0.02)

    def scored_logits(self, row: Row) -> Float[Array, "scored vocab"]:
        x = self._embed(row.tokens, row.positions)
        for block in self.blocks:
            x = fsdp.releasing(Block.over_pairs, block, x, row, block is self.blocks[-1])
        return self.logits(x)

    def summed_loss(self, row: Row) -> tuple[Float[Array, ""], Int[Array, ""]]:
        """Returns the loss in nats, and the number of target ids."""
        nats = layers.cross_entropy(self.scored_logits(row), row.labels)
        counted = row.scored < len(row.tokens)
        return nats.sum(where=counted), counted.sum()

    def score(
        self, tokens: Int[Array, "batch time"], real: Bool[Array, "batch time"]
    ) -> Float[Array, "batch time"]:
        x, _ = self.extend(tokens, self.empty_cache(*tokens.shape))
        return next_token_losses(self.logits(x), tokens)

    def empty_cache(self, batch: int, capacity: int) -> KVCache:
        shape = (batch, self.config.key_heads, capacity, self.config.head_width)
        return KVCache.empty(len(self.blocks), shape, self.dtype)

    def prefill(self, previous: Int[Array, "batch time"], cache: KVCache) -> KVCache:
        return self.extend(previous, cache)[1]

    def decode(
        self, previous: Int[Array, " batch"], cache: KVCache
    ) -> tuple[Float[Array, "batch vocab"], KVCache]:
        x, cache = self.extend(previous[:, None], cache)
        return self.logits(x[:, 0]), cache

    def extend(self, tokens: Int[Array, "batch time"], cache: KVCache) -> tuple[Stream, KVCache]:
        new = CacheUpdate(cache, tokens)
        positions, visible = new.positions(), new.visible()[:, None]
        x = self._embed(tokens, positions)
        for i, block in enumerate(self.blocks):
            queries, keys, values = block.heads(block.project(x), positions)
            x = block.finish(x, layers.attend(queries, *new.remember(i, keys, values), visible))
        return x, new.cache

    def logits(self, x: Stream) -> Float[Array, "*rest vocab"]:
        table = self.words if self.config.tied_output else self.output
        rows = self.final_norm(x).astype(self.dtype).reshape(-1, x.shape[-1])
        return layers.upcast(layers.table_logits(table, rows)).reshape(*x.shape[:-1], -1)

    def _embed(self, tokens: Array, positions: Array) -> Stream:
        x = layers.look_up(self.words, tokens)
        if self.config.is_gpt2:
            x += layers.look_up(self.positions, positions)
        return x


def _norm(config: ModelConfig) -> LayerNorm | RMSNorm:
    return (LayerNorm if config.is_gpt2 else RMSNorm)(config.width, config.epsilon)


def _take(x: Array, index: Array, inverse: Array | None = None) -> Array:
    """An index past the end gives zeros. Unlike in `move_rows`, a row may be taken many times."""
    return x.at[index].get(mode="fill", fill_value=0)


def abstract_model(config: ModelConfig, dtype: DTypeLike = "float32") -> AbstractModel[Gpt2]:
    return AbstractModel(lambda rngs: Gpt2(config, dtype, rngs))
