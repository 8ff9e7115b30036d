"""Tells a model how far the line has come, so that it knows when wrapped text will break."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from longloom.common.nn.layers import table

_LONGEST = 127
"""Longer lines count as this long, and so do those whose start was not read."""
_NEAR = 32
_GAIN = 0.3


class Line(NamedTuple):
    column: Int[Array, "*places"]
    above: Int[Array, "*places"]
    """The length of the line before."""


def unknown_line(batch: int) -> Line:
    return Line(jnp.full(batch, _LONGEST, jnp.int32), jnp.full(batch, _LONGEST, jnp.int32))


def follow(breaks: Array, before: Line) -> Line:
    """Returns the line as it stands after each token, given which of them are line breaks."""
    times = jnp.arange(breaks.shape[1], dtype=jnp.int32)
    last_break = jax.lax.cummax(jnp.where(breaks, times, -1 - before.column[:, None]), axis=1)
    column = jnp.minimum(times - last_break, _LONGEST)
    earlier = jnp.concatenate([before.column[:, None], column], axis=1)
    ended = jnp.take_along_axis(earlier, jnp.maximum(last_break, 0), axis=1)
    return Line(column, jnp.where(last_break >= 0, ended, before.above[:, None]))


class LineEmbedding(nnx.Module):
    def __init__(self, line_break: int, width: int, rngs: nnx.Rngs):
        self.line_break = line_break
        self.column = table(("position", _LONGEST + 1), width, rngs, deviation=0.0)
        self.overhang = table(("distance", 2 * _NEAR + 1), width, rngs, deviation=0.0)

    def __call__(
        self, tokens: Int[Array, "batch time"], before: Line | None
    ) -> tuple[Float[Array, "batch time width"], Line]:
        """`before` is the line that these tokens go on with. That of the next is returned too."""
        column, above = follow(tokens == self.line_break, before or unknown_line(len(tokens)))
        overhang = jnp.clip(column - above, -_NEAR, _NEAR) + _NEAR
        embedded = self.column[...][column] + self.overhang[...][overhang]
        return _GAIN * embedded, Line(column[:, -1], above[:, -1])
