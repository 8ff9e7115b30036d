"""Matrices in the form that decoding multiplies fastest, in floating point or in 8 bits.

Decoding has few rows, so its time goes into reading the weights. XLA's CPU backend repacks the
right side of a product at every call, so the weights stand on the left.
"""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from longloom.common.nn.parameters import Parameters

Rows = Float[Array, "rows inputs"]

_MOST_ROWS = 64  # With more, the repacking pays.
_MOST_WIDENED_ROWS = 4  # With more, it is cheaper to widen all 8-bit weights once.
_LANES, _MOST_PARTS = 8, 24
_LARGEST_VALUE = 126.5  # It leaves room for the rounding of a scale.


class Scales(NamedTuple):
    """A weight is `groups * value * inputs + means`.

    A few inputs are always large, and their weights nearly equal. With a scale for each output
    alone, GPT-2's perplexity would rise by 8%.
    """

    groups: Float[Array, "outputs group"]
    """Of n groups, input i belongs to number i % n. So a vector of sums takes one of scales."""
    inputs: Float[Array, " inputs"]
    means: Float[Array, " inputs"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Matrix:
    """Stands in for a table, or for a kernel, which it holds transposed. It has no gradient."""

    values: Any
    """By output and input."""
    scales: Scales | None = None

    @classmethod
    def in_8_bits(cls, weights: np.ndarray) -> Self:
        means = weights.mean(axis=0)
        values = np.subtract(weights, means, order="C")
        inputs = _nonzero(np.sqrt(np.einsum("oi,oi->i", values, values) / len(values)))
        values /= inputs
        parts = values.reshape(len(values), _count_parts(len(means)), -1)
        largest = np.maximum(parts.max(axis=1), -parts.min(axis=1))
        groups = _nonzero(largest / _LARGEST_VALUE).astype(jnp.bfloat16)
        parts /= groups.astype(np.float32)[:, None]
        return cls(np.rint(values, out=values).astype(np.int8), Scales(groups, inputs, means))

    def look_up(self, ids: Any) -> Float[Array, "*ids inputs"]:
        rows = self.values.take(ids, axis=0, mode="clip")
        if self.scales is None:
            return rows
        groups, inputs, means = self.scales
        return _widened(rows, groups.take(ids, axis=0, mode="clip")) * inputs + means

    def multiply(self, rows: Rows) -> Float[Array, "rows outputs"]:
        if self.scales is None:
            return _product(rows, self.values, None)
        groups, inputs, means = self.scales
        products = _product(rows * inputs, self.values, groups)
        return (products + (rows * means).sum(axis=1, keepdims=True)).astype(rows.dtype)


def by_outputs(name: str, weights: Any) -> Any:
    """Turns a parameter into the order of a `Matrix`, or back."""
    return weights.T if name.endswith(".kernel") else weights


def as_arrays(parameters: Parameters) -> Parameters:
    """Returns the plain parameters that compute the same."""
    return {
        name: by_outputs(name, x.look_up(np.arange(len(x.values)))) if isinstance(x, Matrix) else x
        for name, x in parameters.items()
    }


def _nonzero(scales: np.ndarray) -> Any:
    return np.where(scales > 0, scales, 1).astype(np.float32)


def _count_parts(size: int) -> int:
    """A row is cut into parts of whole vectors, each of which has one input of every group."""
    return max((n for n in range(1, _MOST_PARTS + 1) if size % (n * _LANES) == 0), default=1)


def _widened(values: Any, groups: Any) -> Any:
    parts = values.reshape(*groups.shape[:-1], -1, groups.shape[-1])
    return (parts * groups.astype(np.float32)[..., None, :]).reshape(values.shape)


@jax.custom_batching.custom_vmap
def _product(rows: Rows, values: Array, groups: Array | None) -> Array:
    if groups is not None and len(rows) <= _MOST_WIDENED_ROWS:
        return _widening_product(rows, values, groups)
    values = (values if groups is None else _widened(values, groups)).astype(rows.dtype)
    if 1 < len(rows) <= _MOST_ROWS:
        barrier = jax.lax.optimization_barrier  # Else XLA would swap the two sides back.
        return barrier(values @ barrier(rows.T)).T
    return jnp.einsum("ri,oi->ro", rows, values)


@_product.def_vmap
def _as_more_rows(size: int, mapped: Any, rows: Array, *weights: Any) -> tuple[Array, bool]:
    products = _product(rows.reshape(-1, rows.shape[-1]), *weights)
    return products.reshape(*rows.shape[:-1], -1), True


@jax.jit
def _widening_product(rows: Rows, values: Array, groups: Array) -> Array:
    """XLA vectorizes sums of slices, and no reduction with a conversion inside it."""
    barrier, count = jax.lax.optimization_barrier, _count_parts(rows.shape[1])
    rows, values, groups = barrier((rows, values, groups))  # Or a loop would keep them widened.
    parts, weights = rows.reshape(len(rows), 1, count, -1), values.reshape(len(values), count, -1)
    terms = (weights[:, i].astype(rows.dtype) * parts[:, :, i] for i in range(count))
    return barrier(functools.reduce(jnp.add, terms) * groups).sum(axis=-1)
