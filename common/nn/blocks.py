"""Loops over blocks of the time axis, so that wide temporaries exist for one block at a time.

Time is the second last axis, unless a block says otherwise.
XLA updates a loop's arrays in place.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from longloom.common.nn.tiling import tiling

Carry = TypeVar("Carry")
_LONG_LOOP = 16
"""A loop over fewer blocks would not repay compiling its body more than once."""


class TimeBlock(NamedTuple):
    start: Array | int
    size: int
    axis: int = -2

    def read(self, x: Array) -> Array:
        return jax.lax.dynamic_slice_in_dim(x, self.start, self.size, self.axis)

    def write(self, x: Array, value: Array) -> Array:
        return jax.lax.dynamic_update_slice_in_dim(x, value, self.start, self.axis)

    def add(self, x: Array, value: Array) -> Array:
        return self.write(x, self.read(x) + value)

    def positions(self) -> Array:
        return self.start + jnp.arange(self.size, dtype=jnp.int32)


def fold(body: Callable[[TimeBlock, Carry], Carry], carry: Carry, length: int, size: int) -> Carry:
    """Passes `carry` through `body` for each block in order. The last block may be shorter."""
    if length <= size:
        return body(TimeBlock(0, length), carry)
    whole, rest = divmod(length, size)
    unroll = tiling().blocks_per_trip if whole >= _LONG_LOOP else 1
    carry = jax.lax.fori_loop(
        0, whole, lambda i, c: body(TimeBlock(i * size, size), c), carry, unroll=unroll
    )
    return body(TimeBlock(whole * size, rest), carry) if rest else carry


def assemble(compute: Callable[[TimeBlock], Any], source: Array, length: int, size: int) -> Any:
    """Joins the arrays that `compute` returns for each block. `source` is one that it reads."""
    if length <= size:
        return compute(TimeBlock(0, length))
    shapes = jax.eval_shape(lambda: compute(TimeBlock(0, size)))
    empty = jax.tree.map(
        lambda s: zeros_after(source, (*s.shape[:-2], length, s.shape[-1]), s.dtype), shapes
    )
    return fold(lambda b, out: jax.tree.map(b.write, out, compute(b)), empty, length, size)


def zeros_after(source: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Returns zeros that seem to depend on `source`, a float array.

    XLA would merge plain zeros of one shape, and keep them in memory from first use to last.
    """
    return jnp.full(shape, 0 * source[(0,) * source.ndim], dtype)


def zeros_like(tree: Carry) -> Carry:
    return jax.tree.map(jnp.zeros_like, tree)


def add_trees(a: Carry, b: Carry) -> Carry:
    return jax.tree.map(jnp.add, a, b)
