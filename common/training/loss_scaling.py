"""Dynamic loss scaling, which keeps float16 gradients between underflow and overflow."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

_STEPS_BEFORE_DOUBLING = 200
_LEAST, _MOST = 2.0**-20, 2.0**15


class LossScale(NamedTuple):
    value: Array
    good_steps: Array

    @classmethod
    def initial(cls) -> "LossScale":
        """The loss is a sum over tokens, so a scale of 1 is already that of their number."""
        return cls(jnp.float32(1), jnp.int32(0))

    @property
    def exhausted(self) -> Array:
        """Whether the scale is so small that it cannot be the cause of an overflow."""
        return self.value <= _LEAST

    def next(self, finite: Array) -> "LossScale":
        good_steps = jnp.where(finite, self.good_steps + 1, 0)
        factor = jnp.where(finite, 1.0 + (good_steps == _STEPS_BEFORE_DOUBLING), 0.5)
        value = jnp.minimum(self.value * factor, _MOST)
        return LossScale(value, good_steps % _STEPS_BEFORE_DOUBLING)
