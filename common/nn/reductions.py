"""Sums and maxima along the last axis, in a form that XLA's CPU backend vectorizes."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

from longloom.common.nn.tiling import platform

_FOLDED_SIZE, _MOST_PARTS = 32, 40


def row_sums(x: Float[Array, "*rest size"]) -> Float[Array, "*rest 1"]:
    return _folded(jnp.add, x).sum(-1, keepdims=True)


def row_means(x: Float[Array, "*rest size"]) -> Float[Array, "*rest 1"]:
    return row_sums(x) / x.shape[-1]


def row_peaks(x: Float[Array, "*rest size"], least: float | None = None) -> Float[Array, "*rest 1"]:
    return _folded(jnp.maximum, x).max(-1, keepdims=True, initial=least)


def folds(size: int) -> bool:
    """Whether folding speeds up rows of this size. An accelerator needs none."""
    return platform() == "cpu" and size % _FOLDED_SIZE == 0 and size <= _FOLDED_SIZE * _MOST_PARTS


def _folded(combine: Callable[[Array, Array], Array], x: Array) -> Array:
    """Shortens the last axis slice by slice, which is faster than one long reduction."""
    if not folds(x.shape[-1]):
        return x
    return functools.reduce(combine, jnp.split(x, x.shape[-1] // _FOLDED_SIZE, -1))
