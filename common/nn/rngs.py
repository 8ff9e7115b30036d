"""Random draws that depend on the seed, the step and the global row, and on nothing else."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import jax
from jaxtyping import Array, Int, PRNGKeyArray

from longloom.common.nn.layers import dropout_mask


@dataclasses.dataclass(frozen=True)
class RowRngs:
    """The randomness of one step, for the rows at hand."""

    key: PRNGKeyArray
    rows: Int[Array, " batch"]
    training: bool

    @classmethod
    def fixed(cls, batch: int) -> Self:
        """For evaluation and decoding: no dropout, and the same draws for every row."""
        return cls(jax.random.key(0), jax.numpy.zeros(batch, "int32"), training=False)

    def fork(self, index: int) -> Self:
        return dataclasses.replace(self, key=jax.random.fold_in(self.key, index))

    def per_row(self, draw: Callable[[PRNGKeyArray], Any]) -> Array:
        return jax.vmap(lambda row: draw(jax.random.fold_in(self.key, row)))(self.rows)

    def row_dropout(self, rate: float, *shape: int) -> Array | None:
        """One dropout mask for each row, with the batch axis in front of `shape`."""
        if not (self.training and rate):
            return None
        return self.per_row(lambda key: dropout_mask(key, rate, shape))

    def dropout(self, x: Array, rate: float) -> Array:
        """Drops single values. Each takes one random byte, so the rate is in 256ths."""
        if not (self.training and rate):
            return x
        size, dropped = math.prod(x.shape[1:]), min(255, math.ceil(256 * rate))
        words = self.per_row(lambda key: jax.random.bits(key, (-(-size // 4),), "uint32"))
        draws = jax.lax.bitcast_convert_type(words, "uint8").reshape(len(x), -1)[:, :size]
        return jax.numpy.where(draws.reshape(x.shape) < dropped, 0, x / (1 - dropped / 256))

    def shared_dropout(self, rate: float, *shape: int) -> Array | None:
        return dropout_mask(self.key, rate, shape) if self.training else None
