"""Layer and RMS norms, with a backward pass that reads its arrays less often than autodiff's."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from longloom.common.nn.layers import upcast
from longloom.common.nn.reductions import row_means

Rows = Float[Array, "*rest size"]


class LayerNorm(nnx.Module):
    def __init__(self, width: int, epsilon: float, gain: float = 1.0):
        self.epsilon = epsilon
        self.scale = nnx.Param(jnp.full(width, gain, jnp.float32), axes=("embed",))
        self.bias = nnx.Param(jnp.zeros(width, jnp.float32), axes=("embed",))

    def __call__(self, x: Rows) -> Rows:
        return _standardized(upcast(x), self.epsilon, True) * self.scale[...] + self.bias[...]


class RMSNorm(nnx.Module):
    def __init__(self, width: int, epsilon: float):
        self.epsilon = epsilon
        self.scale = nnx.Param(jnp.ones(width, jnp.float32), axes=("embed",))

    def __call__(self, x: Rows) -> Rows:
        return rms_normalize(upcast(x), self.epsilon) * self.scale[...]


def rms_normalize(x: Rows, epsilon: float = 1e-6) -> Rows:
    return _standardized(upcast(x), epsilon, False).astype(x.dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _standardized(x: Rows, epsilon: float, centred: bool) -> Rows:
    return _forward(x, epsilon, centred)[0]


def _forward(x: Rows, epsilon: float, centred: bool) -> tuple[Rows, tuple[Rows, Array]]:
    x = x - row_means(x) if centred else x
    factor = jax.lax.rsqrt(row_means(jnp.square(x)) + epsilon)
    normed = x * factor
    return normed, (normed, factor)


def _backward(epsilon: float, centred: bool, saved: tuple[Rows, Array], dout: Rows) -> tuple[Rows]:
    normed, factor = saved
    dx = dout - normed * row_means(dout * normed)
    return (factor * (dx - row_means(dout) if centred else dx),)


_standardized.defvjp(_forward, _backward)
