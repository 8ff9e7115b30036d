"""The one sampler: greedy, temperature, top-k and top-p, in batches, with caches.

Rows advance together. A row that is still inside its prompt takes the prompt's token instead of
the drawn one, so prompts of any lengths share a batch and need no padding.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from longloom.common import hardware
from longloom.common.base.errors import require
from longloom.common.language.network import LanguageModel

_BURST = 16  # Tokens for each call to the device.
_FREE = -1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sampling:
    """Temperature 0 is greedy. `top_k` 0 and `top_p` 1 leave every token in."""

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        require(
            0 <= self.temperature < math.inf, f"--temperature {self.temperature} must be 0 or more."
        )
        require(self.top_k >= 0, f"--top_k {self.top_k} must be 0 or more.")
        require(0 < self.top_p <= 1, f"--top_p {self.top_p} must be above 0 and at most 1.")
        require(0 <= self.seed < 2**31, f"--seed {self.seed} must be from 0 to 2**31 - 1.")


class Request(NamedTuple):
    prompt: np.ndarray
    max_tokens: int
    number: int
    """Picks the row's random draws, so that they do not depend on its neighbours."""


def draw_token(logits: Float[Array, " vocab"], key: Array, sampling: Sampling) -> Array:
    if sampling.temperature == 0:
        return logits.argmax()
    logits = (logits - logits.max()) / max(sampling.temperature, 1e-30)
    if not sampling.top_k and sampling.top_p == 1:
        return jax.random.categorical(key, logits)
    best, ids = jax.lax.top_k(logits, min(sampling.top_k or len(logits), len(logits)))
    if sampling.top_p < 1:
        chances = jax.nn.softmax(best)
        best = jnp.where(chances.cumsum() - chances < sampling.top_p, best, -jnp.inf)
    return ids[jax.random.categorical(key, best)]


class Sampler:
    def __init__(self, model: LanguageModel, sampling: Sampling):
        self._model, self._sampling = model, sampling
        self._parameters = jax.device_put(model.parameters, model.mesh.devices.flat[0])
        self._start = jax.jit(self._empty_cache, static_argnums=(1, 2))
        self._prefill = hardware.jit(self._read_at_once, model.mesh, donate_argnums=2)
        self._advance = hardware.jit(self._burst, model.mesh, donate_argnums=1)

    def stream(self, requests: Sequence[Request]) -> Iterator[list[list[int]]]:
        """Yields each row's new ids, a few at a time, until all have ended or are full."""
        end_id, rows = self._model.tokenizer.end_id, len(requests)
        first = np.array(
            [0 if self._model.start_token else r.prompt[0] for r in requests], np.int32
        )
        prompts = [request.prompt[not self._model.start_token :] for request in requests]
        begins = np.array([len(prompt) for prompt in prompts], np.int32)
        stops = begins + [request.max_tokens for request in requests]
        length = int(stops.max())
        forced = np.full((length + _BURST, rows), _FREE, np.int32)
        for row, prompt in enumerate(prompts):
            forced[: begins[row], row] = prompt
        numbers = np.array([request.number for request in requests], np.int32)
        # Round capacities share a compilation.
        capacity = min(max(512, 1 << (length - 1).bit_length()), self._model.position_limit)
        cache = self._start(self._parameters, rows, capacity)
        previous, position, stride = np.vstack([first, forced]), 0, self._model.prefill_length
        while stride and position + stride <= begins.min():
            cache = self._prefill(self._parameters, previous[position : position + stride].T, cache)
            position += stride
        carry = previous[position], cache
        while position < stops.max():
            nth = (position + np.arange(_BURST, dtype=np.int32))[:, None] - begins
            inputs = forced[position : position + _BURST], nth
            carry, drawn = self._advance(self._parameters, carry, inputs, numbers)
            fresh = []
            for row, ids in enumerate(np.asarray(drawn).T):
                ids = ids[(nth[:, row] >= 0) & (nth[:, row] < stops[row] - begins[row])].tolist()
                if end_id in ids:
                    ids, stops[row] = ids[: ids.index(end_id)], 0
                fresh.append(ids)
            position += _BURST
            yield fresh

    def _empty_cache(self, parameters: Any, rows: int, capacity: int) -> Any:
        return self._model.blueprint.bind(parameters).empty_cache(rows, capacity)

    def _read_at_once(self, parameters: Any, previous: Array, cache: Any) -> Any:
        return self._model.blueprint.bind(parameters).prefill(previous, cache)

    def _burst(self, parameters: Any, carry: Any, inputs: Any, numbers: Array) -> Any:
        network, sampling = self._model.blueprint.bind(parameters), self._sampling

        def draw(logits: Array, number: Array, nth: Array) -> Array:
            key = jax.random.fold_in(jax.random.fold_in(jax.random.key(sampling.seed), number), nth)
            # Padding is no text, and a table may have more rows than the tokenizer has ids.
            logits = logits[: self._model.tokenizer.vocab_size].at[0].set(-jnp.inf)
            return draw_token(logits, key, sampling)

        def step(carry: Any, inputs: Any) -> Any:
            forced, nth = inputs
            logits, cache = network.decode(*carry)
            tokens = jnp.where(forced == _FREE, jax.vmap(draw)(logits, numbers, nth), forced)
            return (tokens.astype(jnp.int32), cache), tokens

        return jax.lax.scan(step, carry, inputs)
