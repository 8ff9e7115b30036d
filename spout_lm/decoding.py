"""GPTSAN with a cache, as the shared sampler drives it."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from longloom.common.noise import Noise
from longloom.spout_lm.model import Gptsan
from longloom.tokenize.controls import Controlled


class Cache(NamedTuple):
    """Prompts are padded on the left, so that all rows write the same slot."""

    keys: list[Float[Array, "batch head slot d"]]
    values: list[Float[Array, "batch head slot d"]]
    tokens: Int[Array, "batch slot"]
    """Negative where there is none. The spout has no place here."""
    filled: Int[Array, ""]


@dataclasses.dataclass(frozen=True)
class Decoder:
    model: Gptsan
    ids: Controlled
    spout: np.ndarray | None

    def empty_cache(self, batch: int, capacity: int) -> Cache:
        config = self.model.config
        shape = (config.layers, 2, batch, config.heads, capacity, config.width // config.heads)
        slots = jnp.zeros(shape, self.model.dtype)
        if self.spout is not None:
            slots = jnp.concat([self.model.spout(jnp.tile(self.spout, (batch, 1))), slots], axis=4)
        return Cache([*slots[:, 0]], [*slots[:, 1]], jnp.full((batch, capacity), -1), jnp.int32(0))

    def prefill(self, previous: Int[Array, "batch time"], cache: Cache) -> Cache:
        return self._extend(previous, cache)[1]

    def decode(
        self, previous: Int[Array, " batch"], cache: Cache
    ) -> tuple[Float[Array, "batch vocab"], Cache]:
        x, cache = self._extend(previous[:, None], cache)
        return self.model.logits(x[:, 0]), cache

    def _extend(self, new: Int[Array, "batch time"], cache: Cache) -> tuple[Array, Cache]:
        steered, keys, values = self.spout is not None, [], []
        write = jax.lax.dynamic_update_slice_in_dim
        tokens, slots = (
            write(cache.tokens, new, cache.filled, 1),
            cache.filled + jnp.arange(new.shape[1]),
        )
        real, in_body = tokens >= 0, (tokens == self.ids.segment).cumsum(axis=1) > 0
        prefix = real & ~in_body
        if steered and self.model.config.released_prefix:
            prefix &= jnp.roll(prefix, -1, axis=1)
        reached = jnp.arange(tokens.shape[1]) <= slots[:, None]

        def remember(i: int, new_keys: Array, new_values: Array) -> tuple[Array, Array]:
            keys.append(write(cache.keys[i], new_keys, cache.filled + steered, 2))
            values.append(write(cache.values[i], new_values, cache.filled + steered, 2))
            return keys[-1], values[-1]

        stops = jnp.isin(new, self.ids.punctuation) & self._rewritten(tokens, in_body)[:, slots]
        found = self.model.read(
            jnp.where(stops, self.ids.stop, new),
            real.cumsum(axis=1)[:, slots] - 1,
            new >= 0,
            (reached & real[:, None]) | prefix[:, None],
            steered,
            remember,
            Noise.fixed(len(new)),
        )
        return found.outputs[-1], Cache(keys, values, tokens, cache.filled + new.shape[1])

    def _rewritten(self, tokens: Array, in_body: Array) -> Bool[Array, "batch slot"]:
        """As in training: the body, but for the rest of the line in which the prefix ends."""
        before = jnp.roll(tokens, 1, axis=1)
        fresh_line = (before == self.ids.start) | (before == self.ids.line_break)
        starts = ((tokens == self.ids.segment) & fresh_line) | (tokens == self.ids.line_break)
        return (starts & in_body).cumsum(axis=1) > 0
