"""Positions: learned biases by distance, rotary angles, and absolute sinusoids.

Angles are computed in float64 on the host, so that a position's size costs no precision.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from longloom.common.nn.distances import t5_buckets
from longloom.htrans.config import ModelConfig

_T5_BUCKETS = 32
_FOURIER_WAVES = 64


class DistanceBias(nnx.Module):
    """A learned mixture, for each head, of fixed functions of distance."""

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs):
        self.config = config
        if config.relative_positions == "t5":
            weights = jax.random.normal(rngs.params(), (_T5_BUCKETS, config.heads))
            weights *= _T5_BUCKETS**-0.5
        else:
            weights = jnp.zeros((2 * _FOURIER_WAVES, config.heads))
            weights = weights.at[:_FOURIER_WAVES].set(1 / _FOURIER_WAVES)
        self.weights = nnx.Param(weights, axes=("distance", "heads"))

    def __call__(self) -> Float[Array, "head distance"]:
        """Returns the bias at each distance from 0 to the window."""
        window = self.config.window
        distances = np.arange(window + 1)
        if self.config.relative_positions == "t5":
            return self.weights[...][t5_buckets(distances, _T5_BUCKETS)].T
        lengths = (2 * window) ** (np.arange(_FOURIER_WAVES) / _FOURIER_WAVES)
        angles = np.pi * distances[:, None] / lengths
        return (jnp.asarray(np.hstack([np.cos(angles), -np.sin(angles)])) @ self.weights[...]).T


def toeplitz(
    by_distance: Float[Array, "head distance"], queries: int, outside: float
) -> Float[Array, "head queries keys"]:
    """Lays a bias out for `queries` queries and the keys from a window before the first.

    Padding, tiling and reshaping stand in for a gather, whose gradient would be a large scatter.
    """
    heads, reach = by_distance.shape
    keys = reach - 1 + queries
    row = jnp.pad(by_distance[:, ::-1], ((0, 0), (0, queries)), constant_values=outside)
    return jnp.tile(row, queries)[:, : queries * keys].reshape(heads, queries, keys)


def angles(length: int, size: int) -> Float[Array, "length half"]:
    """Meliad's angles, for rotary and absolute positions. The factor pi is its own."""
    rates = np.pi / 10_000 ** (2 * np.arange(size // 2) / size)
    return jnp.asarray(np.arange(length)[:, None] * rates % (2 * np.pi))


def sinusoids(length: int, width: int) -> Float[Array, "length width"]:
    turns = angles(length, width)
    return jnp.concatenate([jnp.cos(turns), jnp.sin(turns)], axis=-1)
