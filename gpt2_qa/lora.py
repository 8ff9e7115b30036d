"""LoRA: a frozen matrix, plus the product of two thin ones that are trained."""

from collections.abc import Iterator

import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from longloom.common.nn import layers
from longloom.common.nn.parameters import Parameters
from longloom.gpt2_qa.config import ModelConfig

_DOWN, _UP = ".lora_down.kernel", ".lora_up.kernel"


class Projection(nnx.Module):
    def __init__(
        self,
        inputs: tuple[str, int],
        outputs: tuple[str, int],
        config: ModelConfig,
        bias: bool,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ):
        self.full = layers.linear(
            inputs,
            outputs,
            bias=bias,
            kernel_init=nnx.initializers.normal(0.02),
            bias_init=nnx.initializers.zeros,
            dtype=dtype,
            rngs=rngs,
        )
        self.scale = config.lora_scale if config.lora_rank else None
        if config.lora_rank:
            rank = ("rank", config.lora_rank)
            self.lora_down = layers.linear(inputs, rank, dtype=dtype, rngs=rngs)
            self.lora_up = layers.linear(rank, outputs, zero=True, dtype=dtype, rngs=rngs)

    def __call__(self, x: Float[Array, "*rest inputs"]) -> Float[Array, "*rest outputs"]:
        if self.scale is None:
            return self.full(x)
        return self.full(x) + self.lora_up(self.scale * self.lora_down(x))


def is_adapter(name: str) -> bool:
    return name.endswith((_DOWN, _UP))


def adapters(parameters: Parameters) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yields the name of each adapted matrix, and the two thin ones."""
    for layer in (name.removesuffix(_UP) for name in parameters if name.endswith(_UP)):
        down, up = (np.asarray(parameters[layer + part]) for part in (_DOWN, _UP))
        yield f"{layer}.full.kernel", down, up


def merged(parameters: Parameters, scale: float) -> Parameters:
    """Returns the parameters of the same model without adapters."""
    result = {name: value for name, value in parameters.items() if not is_adapter(name)}
    for kernel, down, up in adapters(parameters):
        result[kernel] = parameters[kernel] + scale * (down @ up)
    return result
