"""The original's Transformer block, in which a word sees its own sentence alone."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from longloom.common.layers import attend, linear, split_heads, widened
from longloom.common.noise import Noise
from longloom.common.norms import LayerNorm
from longloom.tagger.config import ModelConfig

NORM_EPSILON = 1e-6


def sinusoids(positions: Int[Array, "row place"], width: int) -> Float[Array, "row place width"]:
    angles = positions[..., None] * 10_000.0 ** (-jnp.arange(0, width, 2) / width)
    return jnp.stack([jnp.sin(angles), jnp.cos(angles)], axis=-1).reshape(*positions.shape, width)


def same_sentence(sentences: Int[Array, "row place"]) -> Bool[Array, "row 1 place place"]:
    return sentences[:, None, :, None] == sentences[:, None, None, :]


class Block(nnx.Module):
    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        embed, heads, mlp = (
            ("embed", config.width),
            ("heads", config.width),
            ("mlp", config.ff_width),
        )
        self.config = config
        self.attention_norm = LayerNorm(config.width, NORM_EPSILON)
        self.query = linear(embed, heads, dtype=dtype, rngs=rngs)
        self.key = linear(embed, heads, dtype=dtype, rngs=rngs)
        self.value = linear(embed, heads, dtype=dtype, rngs=rngs)
        self.out = linear(heads, embed, dtype=dtype, rngs=rngs)
        self.mlp_norm = LayerNorm(config.width, NORM_EPSILON)
        self.widen = linear(embed, mlp, bias=True, dtype=dtype, rngs=rngs)
        self.narrow = linear(mlp, embed, bias=True, dtype=dtype, rngs=rngs)

    def __call__(self, x: Array, sentences: Int[Array, "row place"], noise: Noise) -> Array:
        heads, rate, places = self.config.heads, self.config.dropout, x.shape[1]
        normed = self.attention_norm(x)
        q, k, v = (split_heads(f(normed), heads) for f in (self.query, self.key, self.value))
        mask = noise.fork(0).row_dropout(rate, heads, places, places)
        attended = self.out(attend(q, k, v, same_sentence(sentences), mask))
        x += noise.fork(1).dropout(widened(attended), rate)
        hidden = noise.fork(2).dropout(jax.nn.elu(self.widen(self.mlp_norm(x))), rate)
        return x + noise.fork(3).dropout(widened(self.narrow(hidden)), rate)
