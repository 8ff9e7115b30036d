"""GPTSAN with a cache, as the shared sampler drives it."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from longloom.common.language.network import next_token_losses
from longloom.common.nn.kv_cache import CacheUpdate, KVCache
from longloom.common.nn.rngs import RowRngs
from longloom.spout_lm.model import Gptsan
from longloom.tokenize.controls import ControlTokenizer


@dataclasses.dataclass(frozen=True)
class Decoder:
    model: Gptsan
    ids: ControlTokenizer
    spout: np.ndarray | None

    def score(
        self, tokens: Int[Array, "batch time"], real: Bool[Array, "batch time"]
    ) -> Float[Array, "batch time"]:
        x, _ = self.extend(tokens, self.empty_cache(*tokens.shape))
        return next_token_losses(self.model.logits(x), tokens)

    def empty_cache(self, batch: int, capacity: int) -> KVCache:
        config = self.model.config
        shape = (batch, config.heads, capacity, config.width // config.heads)
        cache = KVCache.empty(config.layers, shape, self.model.dtype)
        if self.spout is None:
            return cache
        return cache.led_by(self.model.spout(jnp.tile(self.spout, (batch, 1))))

    def prefill(self, previous: Int[Array, "batch time"], cache: KVCache) -> KVCache:
        return self.extend(previous, cache)[1]

    def decode(
        self, previous: Int[Array, " batch"], cache: KVCache
    ) -> tuple[Float[Array, "batch vocab"], KVCache]:
        x, cache = self.extend(previous[:, None], cache)
        return self.model.logits(x[:, 0]), cache

    def logits(self, x: Float[Array, "*rest width"]) -> Float[Array, "*rest vocab"]:
        return self.model.logits(x)

    def extend(self, new: Int[Array, "batch time"], cache: KVCache) -> tuple[Array, KVCache]:
        update, steered = CacheUpdate(cache, new), self.spout is not None
        tokens = update.cache.tokens
        in_body = (tokens == self.ids.segment).cumsum(axis=1) > 0
        prefix = (tokens >= 0) & ~in_body
        if steered and self.model.config.released_prefix:
            prefix &= jnp.roll(prefix, -1, axis=1)
        rewritten = self._rewritten(tokens, in_body)[:, update.places]
        found = self.model.read(
            jnp.where(jnp.isin(new, self.ids.punctuation) & rewritten, self.ids.stop, new),
            update.positions(),
            new >= 0,
            update.visible() | prefix[:, None],
            steered,
            update.remember,
            RowRngs.fixed(len(new)),
        )
        return found.outputs[-1], update.cache

    def _rewritten(self, tokens: Array, in_body: Array) -> Bool[Array, "batch slot"]:
        """As in training: the body, but for the rest of the line in which the prefix ends."""
        before = jnp.roll(tokens, 1, axis=1)
        fresh_line = (before == self.ids.start) | (before == self.ids.line_break)
        starts = ((tokens == self.ids.segment) & fresh_line) | (tokens == self.ids.line_break)
        return (starts & in_body).cumsum(axis=1) > 0
