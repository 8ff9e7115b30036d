"""The keys and values of full attention, kept for decoding.

Prompts are padded on the left with negative ids, so that all rows write the same slot.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

Heads = Float[Array, "batch head slot d"]


class KVCache(NamedTuple):
    keys: list[Heads]
    values: list[Float[Array, "batch head d slot"]]
    """Transposed, so that both of attention's products sum along the last axis."""
    tokens: Int[Array, "batch slot"]
    """Negative where there is none."""
    filled: Int[Array, ""]

    @classmethod
    def empty(cls, layers: int, shape: tuple[int, int, int, int], dtype: DTypeLike) -> Self:
        keys = [jnp.zeros(shape, dtype) for _ in range(layers)]
        values = [jnp.zeros_like(x.mT) for x in keys]
        return cls(keys, values, jnp.full((shape[0], shape[2]), -1), jnp.int32(0))

    def led_by(self, first: Float[Array, "layer 2 batch head extra d"]) -> Self:
        """Puts keys and values that belong to no token before all others."""
        keys = [jnp.concat([first[i, 0], x], axis=2) for i, x in enumerate(self.keys)]
        values = [jnp.concat([first[i, 1].mT, x], axis=3) for i, x in enumerate(self.values)]
        return self._replace(keys=keys, values=values)


class CacheUpdate:
    """One pass over new tokens. Each layer adds its keys and values to `cache`."""

    def __init__(self, before: KVCache, new: Int[Array, "batch time"]):
        self.places = before.filled + jnp.arange(new.shape[1])
        tokens = jax.lax.dynamic_update_slice_in_dim(before.tokens, new, before.filled, 1)
        self.cache = KVCache([*before.keys], [*before.values], tokens, before.filled + new.shape[1])
        self._start = before.filled + before.keys[0].shape[2] - tokens.shape[1]

    def positions(self) -> Int[Array, "batch time"]:
        return (self.cache.tokens >= 0).cumsum(axis=1)[:, self.places] - 1

    def visible(self) -> Bool[Array, "batch time slot"]:
        tokens = self.cache.tokens
        return (jnp.arange(tokens.shape[1]) <= self.places[:, None]) & (tokens >= 0)[:, None]

    def remember(self, layer: int, keys: Heads, values: Heads) -> tuple[Heads, Heads]:
        """Returns all of that layer's keys and values."""
        for kept, new, axis in ((self.cache.keys, keys, 2), (self.cache.values, values.mT, 3)):
            kept[layer] = jax.lax.dynamic_update_slice_in_dim(kept[layer], new, self._start, axis)
        return self.cache.keys[layer], self.cache.values[layer].mT
