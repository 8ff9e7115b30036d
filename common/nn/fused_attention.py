"""Attention by cuDNN's fused kernel, where the GPU, the precision and the shapes allow it."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from longloom.common.base.logs import log

_PLATFORM, _IMPLEMENTATION = "gpu", "cudnn"


def applies(queries: Array, keys: Array) -> bool:
    """Arrays are [batch, head, time, size]. A single query, as in decoding, gains nothing."""
    suits = queries.dtype.itemsize == 2 and queries.dtype == keys.dtype and queries.shape[2] > 1
    on_gpu = suits and jax.default_backend() == _PLATFORM
    return on_gpu and _compiles(queries.shape, keys.shape, queries.dtype)


def attend(queries: Array, keys: Array, values: Array, visible: Array) -> Array:
    """Returns [batch, time, head, size]."""
    mask = jnp.broadcast_to(visible, (len(queries), 1, queries.shape[2], keys.shape[2]))
    q, k, v = (x.swapaxes(1, 2) for x in (queries, keys, values))
    implementation: Any = _IMPLEMENTATION
    return jax.nn.dot_product_attention(q, k, v, mask=mask, implementation=implementation)


@functools.cache
def _compiles(queries: tuple[int, ...], keys: tuple[int, ...], dtype: Any) -> bool:
    """cuDNN's conditions change with its version and the card, so it is simply tried."""
    q, k = (jax.ShapeDtypeStruct(shape, dtype) for shape in (queries, keys))
    gradient = jax.grad(lambda *arrays: attend(*arrays).sum(), argnums=(0, 1, 2))
    try:
        jax.jit(gradient).lower(q, k, k, jax.ShapeDtypeStruct((), bool)).compile()
    except Exception as error:  # JAX, XLA and cuDNN each refuse in their own way.
        log.info(f"Attention goes without cuDNN: {str(error).splitlines()[0][:200]}")
        return False
    return True
