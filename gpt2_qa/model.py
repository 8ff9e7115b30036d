"""GPT-2, over packed pairs for training and with a cache for decoding."""

import functools

import jax.numpy as jnp
import optax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from longloom.common.language.network import next_token_losses
from longloom.common.nn import layers
from longloom.common.nn.kv_cache import CacheUpdate, KVCache
from longloom.common.nn.norms import LayerNorm
from longloom.common.nn.parameters import AbstractModel
from longloom.gpt2_qa.config import ModelConfig
from longloom.gpt2_qa.lora import Projection
from longloom.gpt2_qa.packing import Row


class Block(nnx.Module):
    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        embed, heads = ("embed", config.width), ("heads", config.width)
        hidden = ("mlp", config.ff_width or 4 * config.width)
        project = functools.partial(Projection, config=config, dtype=dtype, rngs=rngs)
        self.attention_norm = LayerNorm(config.width, config.epsilon)
        self.qkv, self.out = project(embed, ("qkv", 3 * config.width)), project(heads, embed)
        self.ff_norm = LayerNorm(config.width, config.epsilon)
        self.up, self.down = project(embed, hidden), project(hidden, embed)
        self.activation = config.activation

    def queries_keys_values(self, x: Float[Array, "*rest width"]) -> Float[Array, "*rest all"]:
        return self.qkv(self.attention_norm(x))

    def finish(
        self, x: Float[Array, "*rest width"], attended: Float[Array, "*rest width"]
    ) -> Float[Array, "*rest width"]:
        x = x + self.out(attended)
        return x + self.down(layers.ACTIVATIONS[self.activation](self.up(self.ff_norm(x))))


class Gpt2(nnx.Module):
    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        self.config, self.dtype = config, dtype
        self.words = layers.table(("vocab", config.vocab_size), config.width, rngs, 0.02)
        self.positions = layers.table(("position", config.context), config.width, rngs, 0.01)
        self.blocks = nnx.List([Block(config, dtype, rngs) for _ in range(config.layers)])
        self.final_norm = LayerNorm(config.width, config.epsilon)

    def scored_logits(self, row: Row) -> Float[Array, "scored vocab"]:
        """Only attention sees the pairs side by side and padded. The rest takes the packed row."""
        x = self._embed(row.tokens, row.positions)
        causal = jnp.tri(row.slots.shape[1], dtype=bool)[None, None]
        for block in self.blocks:
            by_pair = _take(block.queries_keys_values(x), row.slots)
            attended = layers.attend(*self._split(by_pair), causal).reshape(-1, self.config.width)
            attended = _take(attended, row.places)
            if block is self.blocks[-1]:
                x, attended = _take(x, row.scored), _take(attended, row.scored)
            x = block.finish(x, attended)
        return self._logits(x)

    def summed_loss(self, row: Row) -> tuple[Float[Array, ""], Int[Array, ""]]:
        """Returns the loss in nats, and the number of target ids."""
        nats = optax.softmax_cross_entropy_with_integer_labels(self.scored_logits(row), row.labels)
        counted = row.scored < len(row.tokens)
        return nats.sum(where=counted), counted.sum()

    def score(
        self, tokens: Int[Array, "batch time"], real: Bool[Array, "batch time"]
    ) -> Float[Array, "batch time"]:
        x, _ = self._extend(tokens, self.empty_cache(*tokens.shape))
        logits = self._logits(x.reshape(tokens.size, -1))
        return next_token_losses(logits.reshape(*tokens.shape, -1), tokens)

    def empty_cache(self, batch: int, capacity: int) -> KVCache:
        shape = (batch, self.config.heads, capacity, self.config.width // self.config.heads)
        return KVCache.empty(len(self.blocks), shape, self.dtype)

    def prefill(self, previous: Int[Array, "batch time"], cache: KVCache) -> KVCache:
        return self._extend(previous, cache)[1]

    def decode(
        self, previous: Int[Array, " batch"], cache: KVCache
    ) -> tuple[Float[Array, "batch vocab"], KVCache]:
        x, cache = self._extend(previous[:, None], cache)
        return self._logits(x[:, 0]), cache

    def _extend(self, tokens: Int[Array, "batch time"], cache: KVCache) -> tuple[Array, KVCache]:
        new = CacheUpdate(cache, tokens)
        x, visible = self._embed(tokens, new.positions()), new.visible()[:, None]
        for i, block in enumerate(self.blocks):
            queries, keys, values = self._split(block.queries_keys_values(x))
            x = block.finish(x, layers.attend(queries, *new.remember(i, keys, values), visible))
        return x, new.cache

    def _embed(self, tokens: Array, positions: Array) -> Array:
        words = self.words[...].take(tokens, axis=0, mode="clip")
        return words + self.positions[...].take(positions, axis=0, mode="clip")

    def _split(self, qkv: Float[Array, "batch time all"]) -> tuple[Array, Array, Array]:
        q, k, v = (layers.split_heads(x, self.config.heads) for x in jnp.split(qkv, 3, axis=-1))
        return q, k, v

    def _logits(self, x: Float[Array, "rows width"]) -> Float[Array, "rows vocab"]:
        x, words = self.final_norm(x).astype(self.dtype), self.words[...].astype(self.dtype)
        return layers.upcast(jnp.einsum("rw,vw->rv", x, words))


def _take(x: Float[Array, "rows size"], index: Int[Array, "*shape"]) -> Float[Array, "*shape size"]:
    """An index past the end gives zeros."""
    return x.at[index].get(mode="fill", fill_value=0)


def abstract_model(config: ModelConfig, dtype: DTypeLike = "float32") -> AbstractModel[Gpt2]:
    return AbstractModel(lambda rngs: Gpt2(config, dtype, rngs))
