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


class Scales(NamedTuple):
    """A weight is `outputs * value * inputs + means`.

    A few inputs are always large, and their weights nearly equal. With a scale for each output
    alone, GPT-2's perplexity would rise by 8%.
    """

    outputs: Float[Array, " outputs"]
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
        outputs = _nonzero(np.maximum(values.max(axis=1), -values.min(axis=1)) / 127)
        values /= outputs[:, None]
        return cls(np.rint(values, out=values).astype(np.int8), Scales(outputs, inputs, means))

    def look_up(self, ids: Any) -> Float[Array, "*ids inputs"]:
        rows = self.values.take(ids, axis=0, mode="clip")
        if self.scales is None:
            return rows
        outputs, inputs, means = self.scales
        return outputs.take(ids, mode="clip")[..., None] * rows * inputs + means

    def multiply(self, rows: Rows) -> Float[Array, "rows outputs"]:
        if self.scales is None:
            return _product(rows, self.values)
        outputs, inputs, means = self.scales
        products = _product(rows * inputs, self.values) * outputs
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


@jax.custom_batching.custom_vmap
def _product(rows: Rows, values: Array) -> Array:
    if values.dtype == jnp.int8 and len(rows) <= _MOST_WIDENED_ROWS:
        return _widening_product(rows, values)
    values = values.astype(rows.dtype)
    if 1 < len(rows) <= _MOST_ROWS:
        barrier = jax.lax.optimization_barrier  # Else XLA would swap the two sides back.
        return barrier(values @ barrier(rows.T)).T
    return jnp.einsum("ri,oi->ro", rows, values)


@_product.def_vmap
def _as_more_rows(size: int, mapped: Any, rows: Array, values: Array) -> tuple[Array, bool]:
    products = _product(rows.reshape(-1, rows.shape[-1]), values)
    return products.reshape(*rows.shape[:-1], -1), True


@jax.jit
def _widening_product(rows: Rows, values: Array) -> Array:
    """XLA vectorizes sums of slices, and no reduction with a conversion inside it."""
    # Within the barrier, the slices are not moved out of a decoding loop either.
    (rows, values), size = jax.lax.optimization_barrier((rows, values)), rows.shape[1]
    count = max((n for n in range(1, _MOST_PARTS + 1) if size % (n * _LANES) == 0), default=1)
    parts, weights = rows.reshape(len(rows), 1, count, -1), values.reshape(len(values), count, -1)
    terms = (weights[:, i].astype(rows.dtype) * parts[:, :, i] for i in range(count))
    return jax.lax.optimization_barrier(functools.reduce(jnp.add, terms)).sum(axis=-1)
