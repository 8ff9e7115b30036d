"""The Transformer block of Flax's nlp_seq, in which a word sees its own sentence alone."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from longloom.common.nn.layers import attend, linear, same_sentence, split_heads, upcast
from longloom.common.nn.norms import LayerNorm
from longloom.common.nn.rngs import RowRngs
from longloom.tagger.config import ModelConfig

NORM_EPSILON = 1e-6


def sinusoids(positions: Int[Array, "row place"], width: int) -> Float[Array, "row place width"]:
    angles = positions[..., None] * 10_000.0 ** (-jnp.arange(0, width, 2) / width)
    return jnp.stack([jnp.sin(angles), jnp.cos(angles)], axis=-1).reshape(*positions.shape, width)


class EncoderLayer(nnx.Module):
    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        embed = ("embed", config.width)
        heads = ("heads", config.width)
        mlp = ("mlp", config.ff_width)
        self.config = config
        self.attention_norm = LayerNorm(config.width, NORM_EPSILON)
        self.query = linear(embed, heads, dtype=dtype, rngs=rngs)
        self.key = linear(embed, heads, dtype=dtype, rngs=rngs)
        self.value = linear(embed, heads, dtype=dtype, rngs=rngs)
        self.out = linear(heads, embed, dtype=dtype, rngs=rngs)
        self.mlp_norm = LayerNorm(config.width, NORM_EPSILON)
        self.widen = linear(embed, mlp, bias=True, dtype=dtype, rngs=rngs)
        self.narrow = linear(mlp, embed, bias=True, dtype=dtype, rngs=rngs)

    def __call__(self, x: Array, sentences: Int[Array, "row place"], rngs: RowRngs) -> Array:
        heads, rate, places = self.config.heads, self.config.dropout, x.shape[1]
        normed = self.attention_norm(x)
        q, k, v = (split_heads(f(normed), heads) for f in (self.query, self.key, self.value))
        mask = rngs.fork(0).row_dropout(rate, heads, places, places)
        attended = self.out(attend(q, k, v, same_sentence(sentences), mask))
        x += rngs.fork(1).dropout(upcast(attended), rate)
        hidden = rngs.fork(2).dropout(jax.nn.elu(self.widen(self.mlp_norm(x))), rate)
        return x + rngs.fork(3).dropout(upcast(self.narrow(hidden)), rate)
