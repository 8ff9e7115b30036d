"""Embeddings of the last few tokens together, looked up by a hash.

A small model of bytes then knows its spelling from the start, and spends its layers on the rest.
"""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from longloom.common.layers import table
from longloom.htrans.config import ModelConfig

_MULTIPLIER = 0x9E3779B1  # 2**32 over the golden ratio.
Recent = Int[Array, "batch ngrams"]


class Ngrams(nnx.Module):
    """Runs of 2, 3 and on to `ngrams` + 1 tokens fill one slice of the stream each."""

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs):
        rows = ("vocab", config.ngrams * config.ngram_rows)
        self.config, self.table = config, table(rows, config.width // config.ngrams, rngs, 0.0)

    def __call__(
        self, tokens: Int[Array, "batch time"], recent: Recent
    ) -> tuple[Float[Array, "batch time width"], Recent]:
        """`recent` are the tokens before these. Those before the next are returned too."""
        count, size, time = self.config.ngrams, self.config.ngram_rows, tokens.shape[1]
        known = jnp.concatenate([recent, tokens], axis=1)
        hashed, rows = _mixed(tokens.astype(jnp.uint32)), []
        for i in range(count):
            earlier = known[:, count - 1 - i :][:, :time]
            hashed = _mixed(hashed + earlier.astype(jnp.uint32))
            rows.append(i * size + (hashed % size).astype(jnp.int32))
        return self.table[...][jnp.stack(rows, axis=-1)].reshape(*tokens.shape, -1), known[:, time:]


def _mixed(x: Array) -> Array:
    x = (x + 1) * jnp.uint32(_MULTIPLIER)
    return x ^ x >> 15
