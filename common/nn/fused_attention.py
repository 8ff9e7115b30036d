"""Attention in one kernel, where that can be had: cuDNN's on a GPU, and splash on a TPU.

Arrays are [batch, head, time, size]. Keys and values may have fewer heads than the queries.
"""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array

from longloom.common.base.logs import log
from longloom.common.nn.tiling import platform

Kernel = Callable[[Array, Array, Array, Array | None], Array]
"""Takes queries, keys, values, and what each query sees. None stands for causal attention."""

_CUDNN_STEP, _SPLASH_STEP, _SPLASH_BLOCKS = 8, 128, (512, 256, 128)


def attend(queries: Array, keys: Array, values: Array, visible: Array | None) -> Array | None:
    """Returns None if no kernel suits. A single query, as in decoding, gains nothing from one."""
    if queries.dtype.itemsize != 2 or queries.dtype != keys.dtype or queries.shape[2] == 1:
        return None
    if platform() == "tpu" and visible is None:
        return _on_each_device(splash, queries, keys, values, None)
    if platform() == "gpu" and _has_cudnn(queries.shape[-1], queries.dtype, visible is None):
        return _on_each_device(cudnn, queries, keys, values, visible)
    return None


def cudnn(queries: Array, keys: Array, values: Array, visible: Array | None) -> Array:
    """With a mask, its backward pass refuses odd lengths, such as a spout's one more key."""
    length = queries.shape[2]
    if visible is not None:
        visible = jnp.broadcast_to(visible, (len(queries), 1, length, keys.shape[2]))
        visible = _padded(_padded(visible, _CUDNN_STEP, axis=3), _CUDNN_STEP, fill=True)
    q, k, v = (_padded(x, _CUDNN_STEP).swapaxes(1, 2) for x in (queries, keys, values))
    attended = jax.nn.dot_product_attention(
        q, k, v, mask=visible, is_causal=visible is None, implementation="cudnn"
    )
    return attended.swapaxes(1, 2)[:, :, :length]


def splash(
    queries: Array, keys: Array, values: Array, visible: Array | None, interpret: bool = False
) -> Array:
    from jax.experimental.pallas.ops.tpu import splash_attention as library  # It takes a while.

    assert visible is None
    _, heads, length, size = queries.shape
    q, k, v = (_padded(x, _SPLASH_STEP) for x in (queries * size**-0.5, keys, values))
    block = next(block for block in _SPLASH_BLOCKS if q.shape[2] % block == 0)
    names = ("q", "kv", "q_dkv", "kv_dkv", "q_dq", "kv_dq")
    sizes: dict[str, Any] = {f"block_{name}": block for name in names}
    kernel = library.make_splash_mha_single_device(
        library.MultiHeadMask([library.CausalMask((q.shape[2], q.shape[2]))] * heads),
        block_sizes=library.BlockSizes(**sizes),
        interpret=interpret,
    )
    return jax.vmap(kernel)(q, k, v)[:, :, :length]


def _on_each_device(
    kernel: Kernel, queries: Array, keys: Array, values: Array, visible: Array | None
) -> Array:
    """The compiler cannot split a kernel inside a partly manual region, so heads are dealt here."""
    mesh = jax.sharding.get_abstract_mesh()
    if not (mesh.manual_axes and mesh.auto_axes):
        return kernel(queries, keys, values, visible)
    (axis,) = mesh.auto_axes
    heads = PartitionSpec(None, None if keys.shape[1] % mesh.shape[axis] else axis)
    inputs = heads, heads, heads, PartitionSpec()
    mapped = jax.shard_map(
        kernel, in_specs=inputs, out_specs=heads, axis_names={axis}, check_vma=False
    )
    return mapped(queries, keys, values, visible)


def _padded(x: Array, step: int, axis: int = 2, fill: bool = False) -> Array:
    widths = [(0, -size % step if i == axis else 0) for i, size in enumerate(x.shape)]
    return jnp.pad(x, widths, constant_values=fill)


@functools.cache
def _has_cudnn(size: int, dtype: Any, is_causal: bool) -> bool:
    """cuDNN's conditions change with its version and the card, so it is simply tried."""
    x = jax.ShapeDtypeStruct((2, 2, 64, size), dtype)
    visible = None if is_causal else jax.ShapeDtypeStruct((), bool)
    gradient = jax.jit(jax.grad(lambda *arrays: cudnn(*arrays).sum(), argnums=(0, 1, 2)))
    with ThreadPoolExecutor(1) as outside:  # Another thread knows of no mesh or trace of this one.
        error = outside.submit(lambda: gradient.lower(x, x, x, visible).compile()).exception()
    if error:  # JAX, XLA and cuDNN each refuse in their own way.
        log.info(f"Attention goes without cuDNN: {str(error).partition(chr(10))[0][:200]}")
    return error is None
