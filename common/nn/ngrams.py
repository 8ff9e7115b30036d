"""Embeddings of the last few tokens together, looked up by a hash.

A small model of bytes then knows its spelling from the start, and spends its layers on the rest.
"""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from longloom.common.base.errors import require
from longloom.common.nn.layers import LookedUp, table
from longloom.datasets.text.wrapping import Wrapping, unwrapped

_MULTIPLIER = 0x9E3779B1  # 2**32 over the golden ratio.
TABLE = "ngrams.table"
"""The parameter, in a model that calls this module `ngrams`."""
Recent = Int[Array, "batch ngrams"]


class Ngrams(nnx.Module):
    """Runs of 2, 3 and on to `count` + 1 tokens fill one slice of the stream each."""

    def __init__(
        self, count: int, rows: int, width: int, wrapping: Wrapping | None, rngs: nnx.Rngs
    ):
        self.count, self.rows, self.wrapping = count, rows, wrapping
        self.table = table(("vocab", count * rows), width // count, rngs, 0.0)

    def nothing_yet(self, batch: int) -> Recent:
        return jnp.zeros((batch, self.count), jnp.int32)

    def __call__(
        self, tokens: Int[Array, "batch time"], recent: Recent | None
    ) -> tuple[Float[Array, "batch time width"], Recent]:
        """`recent` are the tokens before these, if any. Those before the next are returned too."""
        ids, recent = self.ids(tokens, recent)
        stored = self.table.get_value()
        rows = stored.rows if isinstance(stored, LookedUp) else stored[ids]
        return rows.reshape(*tokens.shape, -1), recent

    def ids(
        self, tokens: Int[Array, "batch time"], recent: Recent | None
    ) -> tuple[Int[Array, "batch time ngrams"], Recent]:
        count, size, time = self.count, self.rows, tokens.shape[1]
        recent = self.nothing_yet(len(tokens)) if recent is None else recent
        tokens = unwrapped(self.wrapping, tokens)
        known = jnp.concatenate([recent, tokens], axis=1)
        hashed, rows = _mixed(tokens.astype(jnp.uint32)), []
        for i in range(count):
            earlier = known[:, count - 1 - i :][:, :time]
            hashed = _mixed(hashed + earlier.astype(jnp.uint32))
            rows.append(i * size + (hashed % size).astype(jnp.int32))
        return jnp.stack(rows, axis=-1), known[:, time:]


def check_ngrams(count: int, rows: int, width: int) -> None:
    require(
        count >= 0 and width % (count or 1) == 0,
        f"model.ngrams={count} must be 0, or divide model.width={width}.",
    )
    require(rows > 0, f"model.ngram_rows={rows} must be at least 1.")


def _mixed(x: Array) -> Array:
    x = (x + 1) * jnp.uint32(_MULTIPLIER)
    return x ^ x >> 15
