"""Matrices, norms and the MLP, as this family starts them."""

from typing import Any

from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array

from longloom.common.nn.layers import ACTIVATIONS, Linear, linear
from longloom.htrans.config import ModelConfig


def dense(
    inputs: tuple[str, int],
    outputs: tuple[str, int],
    dtype: DTypeLike,
    rngs: nnx.Rngs,
    variance: float = 1.0,
    **options: Any,
) -> Linear:
    """Starts as a truncated normal, whose variance is `variance` over the number of inputs."""
    start = nnx.initializers.variance_scaling(variance, "fan_in", "truncated_normal")
    return linear(inputs, outputs, kernel_init=start, dtype=dtype, rngs=rngs, **options)


class MLP(nnx.Module):
    def __init__(
        self,
        config: ModelConfig,
        inputs: tuple[str, int],
        hidden: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
        zero: bool = False,
    ):
        self.activation = config.activation
        self.up = dense(inputs, ("mlp", hidden), dtype, rngs)
        self.down = dense(("mlp", hidden), ("embed", config.width), dtype, rngs, zero=zero)

    def hidden(self, x: Array) -> Array:
        return ACTIVATIONS[self.activation](self.up(x))

    def __call__(self, x: Array) -> Array:
        return self.down(self.hidden(x))
