"""GPTSAN with a cache, as the shared sampler drives it."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from longloom.common.language.slots import Extension, Slots
from longloom.common.noise import Noise
from longloom.spout_lm.model import Gptsan
from longloom.tokenize.controls import Controlled


@dataclasses.dataclass(frozen=True)
class Decoder:
    model: Gptsan
    ids: Controlled
    spout: np.ndarray | None

    def empty_cache(self, batch: int, capacity: int) -> Slots:
        config = self.model.config
        shape = (batch, config.heads, capacity, config.width // config.heads)
        slots = Slots.empty(config.layers, shape, self.model.dtype)
        if self.spout is None:
            return slots
        return slots.led_by(self.model.spout(jnp.tile(self.spout, (batch, 1))))

    def prefill(self, previous: Int[Array, "batch time"], cache: Slots) -> Slots:
        return self._extend(previous, cache)[1]

    def decode(
        self, previous: Int[Array, " batch"], cache: Slots
    ) -> tuple[Float[Array, "batch vocab"], Slots]:
        x, cache = self._extend(previous[:, None], cache)
        return self.model.logits(x[:, 0]), cache

    def _extend(self, new: Int[Array, "batch time"], cache: Slots) -> tuple[Array, Slots]:
        extension, steered = Extension(cache, new), self.spout is not None
        tokens = extension.slots.tokens
        in_body = (tokens == self.ids.segment).cumsum(axis=1) > 0
        prefix = (tokens >= 0) & ~in_body
        if steered and self.model.config.released_prefix:
            prefix &= jnp.roll(prefix, -1, axis=1)
        rewritten = self._rewritten(tokens, in_body)[:, extension.places]
        found = self.model.read(
            jnp.where(jnp.isin(new, self.ids.punctuation) & rewritten, self.ids.stop, new),
            extension.positions(),
            new >= 0,
            extension.visible() | prefix[:, None],
            steered,
            extension.remember,
            Noise.fixed(len(new)),
        )
        return found.outputs[-1], extension.slots

    def _rewritten(self, tokens: Array, in_body: Array) -> Bool[Array, "batch slot"]:
        """As in training: the body, but for the rest of the line in which the prefix ends."""
        before = jnp.roll(tokens, 1, axis=1)
        fresh_line = (before == self.ids.start) | (before == self.ids.line_break)
        starts = ((tokens == self.ids.segment) & fresh_line) | (tokens == self.ids.line_break)
        return (starts & in_body).cumsum(axis=1) > 0
