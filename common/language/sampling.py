"""The one sampler: greedy, temperature, top-k, top-p and beams, in batches, with caches.

Rows advance together. A row that is still inside its prompt takes the prompt's token instead of
the drawn one, so prompts of any lengths share a batch and need no padding. A model that can skip
padding reads all the prompts at once instead, which beam search needs.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from longloom.common.base.errors import require
from longloom.common.language.beams import BeamSearch
from longloom.common.language.drafts import find_draft
from longloom.common.language.network import LanguageModel, PaddedNetwork
from longloom.common.language.weights import placed_for_decoding
from longloom.common.nn import match_index
from longloom.common.nn.match_index import MatchIndex
from longloom.common.nn.parameters import Parameters
from longloom.common.parallel import compiling

_BURST = 16  # Tokens for each call to the device.
_FREE = _PADDING = -1
_PROMPT_STEP, _CAPACITY_STEP = 16, 64  # Round sizes share a compilation.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sampling:
    """Temperature 0 is greedy. `top_k` 0 and `top_p` 1 leave every token in."""

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    seed: int = 0
    beams: int = 1
    min_tokens: int | None = None
    draft_tokens: int = 0

    def __post_init__(self) -> None:
        require(
            0 <= self.temperature < math.inf, f"--temperature {self.temperature} must be 0 or more."
        )
        require(self.top_k >= 0, f"--top_k {self.top_k} must be 0 or more.")
        require(0 < self.top_p <= 1, f"--top_p {self.top_p} must be above 0 and at most 1.")
        require(0 <= self.seed < 2**31, f"--seed {self.seed} must be from 0 to 2**31 - 1.")
        require(1 <= self.beams <= 128, f"--beams {self.beams} must be from 1 to 128.")
        require((self.min_tokens or 0) >= 0, f"--min_tokens {self.min_tokens} must be 0 or more.")
        require(
            self.beams == 1 or self.temperature == 0,
            "--beams searches and draws nothing. It needs --temperature 0 and one sample.",
        )
        require(
            0 <= self.draft_tokens <= 63,
            f"--draft_tokens {self.draft_tokens} must be from 0 to 63.",
        )
        require(
            not self.draft_tokens or (self.temperature == 0 and self.beams == 1),
            "--draft_tokens speeds up greedy decoding. It needs --temperature 0 and no --beams.",
        )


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
        probs = jax.nn.softmax(best)
        best = jnp.where(probs.cumsum() - probs < sampling.top_p, best, -jnp.inf)
    return ids[jax.random.categorical(key, best)]


class Sampler:
    def __init__(self, model: LanguageModel, sampling: Sampling):
        require(sampling.beams == 1 or model.left_padding, "This model has no beam search.")
        require(not sampling.draft_tokens or model.left_padding, "This model checks no drafts.")
        self._model, self._sampling = model, sampling
        self._start = jax.jit(self._empty_cache, static_argnums=(1, 2))
        self._prefill = compiling.jit(self._read_at_once, model.mesh, donate_argnums=2)
        self._advance = compiling.jit(self._burst, model.mesh, donate_argnums=1)
        self._branch = compiling.jit(self._likeliest, model.mesh)
        self._check = compiling.jit(self._confirmed, model.mesh, donate_argnums=1)

    @functools.cached_property
    def _parameters(self) -> Parameters:
        return placed_for_decoding(self._model)

    def stream(self, requests: Sequence[Request]) -> Iterator[list[list[int]]]:
        """Yields each row's new ids, a few at a time, until all have ended or are full."""
        if self._sampling.draft_tokens:
            for row, request in enumerate(requests):
                for ids in self._drafted(request):
                    yield [ids if other == row else [] for other in range(len(requests))]
            return
        prompts, cache = self._read_prompts(requests)
        previous = np.array([prompt[0] for prompt in prompts], np.int32)
        if self._sampling.beams > 1:
            yield self._search(requests, previous, cache)
            return
        end_id, carry, position = self._model.tokenizer.end_id, (self._placed(previous), cache), 0
        begins = np.array([len(prompt) - 1 for prompt in prompts], np.int32)
        stops = begins + [request.max_tokens for request in requests]
        forced = np.full((stops.max() + _BURST, len(requests)), _FREE, np.int32)
        for row, prompt in enumerate(prompts):
            forced[: begins[row], row] = prompt[1:]
        numbers = np.array([request.number for request in requests], np.int32)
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

    def _read_prompts(self, requests: Sequence[Request]) -> tuple[list[np.ndarray], Any]:
        """Returns what is left of each prompt, its last id at least, and the cache of the rest."""
        model, stride = self._model, self._model.prefill_length
        prompts = [np.pad(r.prompt, (int(model.start_token), 0)).astype(np.int32) for r in requests]
        index = None
        if model.left_padding:
            stride = _round_up(max(2, *map(len, prompts)) - 1, _PROMPT_STEP)
            prompts = [
                np.pad(p, (stride + 1 - len(p), 0), constant_values=_PADDING) for p in prompts
            ]
            added = max(r.max_tokens for r in requests) + self._sampling.draft_tokens
            capacity = _round_up(stride + added, _CAPACITY_STEP)
        else:
            prompts, index = self._skim(prompts, requests)
            capacity = self._capacity(prompts, requests)
        cache = self._start(self._parameters, len(prompts), capacity)
        if index is not None:
            cache = cache._replace(matches=index)
        cache = self._placed(cache)
        while stride and stride < min(map(len, prompts)):
            cache = self._prefill(self._parameters, np.stack([p[:stride] for p in prompts]), cache)
            prompts = [prompt[stride:] for prompt in prompts]
        return prompts, cache

    def _placed(self, arrays: Any) -> Any:
        """A function would be compiled again once its own results come back to it."""
        devices = jax.tree.leaves(self._parameters)[0].devices()
        return jax.device_put(arrays, *devices) if len(devices) == 1 else arrays

    def _capacity(self, prompts: list[np.ndarray], requests: Sequence[Request]) -> int:
        length = max(len(p) - 1 + r.max_tokens for p, r in zip(prompts, requests, strict=True))
        return min(max(512, 1 << (length - 1).bit_length()), self._model.position_limit)

    def _skim(
        self, prompts: list[np.ndarray], requests: Sequence[Request]
    ) -> tuple[list[np.ndarray], MatchIndex | None]:
        """As in scoring, what lies before a model's window reaches it only through matches."""
        matching, window = self._model.matching, self._model.trained_length or 0
        fars = [max(0, len(prompt) - window) for prompt in prompts]
        if matching is None or not any(fars):
            return prompts, None
        capacity, indices = self._capacity(prompts, requests), []
        for prompt, far in zip(prompts, fars, strict=True):
            indices.append(match_index.index_of(matching, prompt[:far], capacity))
        near = [prompt[far:] for prompt, far in zip(prompts, fars, strict=True)]
        return near, jax.tree.map(lambda *rows: jnp.concatenate(rows), *indices)

    def _search(self, requests: Sequence[Request], last: np.ndarray, cache: Any) -> list[list[int]]:
        width, end_id = self._sampling.beams, self._model.tokenizer.end_id
        searches = [BeamSearch(width, request.max_tokens, end_id) for request in requests]
        parents, previous, nth = np.arange(len(last)).repeat(width), last.repeat(width), 0
        while not all(search.done for search in searches):
            choices, cache = self._branch(self._parameters, cache, parents, previous, nth)
            scores, ids = (np.asarray(x).reshape(len(last), width, -1) for x in choices)
            chosen = np.array(list(map(BeamSearch.advance, searches, scores, ids)), np.int32)
            parents = (chosen[:, 0] + width * np.arange(len(last))[:, None]).ravel()
            previous, nth = chosen[:, 1].ravel(), nth + 1
        return [search.best for search in searches]

    def _drafted(self, request: Request) -> Iterator[list[int]]:
        history, end_id = request.prompt.tolist(), self._model.tokenizer.end_id
        cache, made = self._read_prompts([request])[1], 0
        while made < request.max_tokens:
            guess = np.array(
                [history[-1], *find_draft(history, self._sampling.draft_tokens)], np.int32
            )
            (best, count), cache = self._check(self._parameters, cache, guess, made)
            ids = np.asarray(best)[: min(int(count), request.max_tokens - made)].tolist()
            if end_id in ids:
                yield ids[: ids.index(end_id)]
                return
            yield ids
            history, made = history + ids, made + len(ids)

    def _empty_cache(self, parameters: Any, rows: int, capacity: int) -> Any:
        return self._model.network(parameters).empty_cache(rows, capacity)

    def _read_at_once(self, parameters: Any, previous: Array, cache: Any) -> Any:
        return self._model.network(parameters).prefill(previous, cache)

    def _allowed(self, logits: Float[Array, " vocab"], nth: Array) -> Array:
        """A table may have more rows than the tokenizer has ids."""
        tokenizer, asked = self._model.tokenizer, self._sampling.min_tokens
        ids = np.arange(tokenizer.vocab_size)
        early = nth < (self._model.min_tokens if asked is None else asked)
        barred = np.isin(ids, tokenizer.barred_ids) | (early & (ids == tokenizer.end_id))
        return jnp.where(barred, -jnp.inf, logits[: len(ids)])

    def _burst(self, parameters: Any, carry: Any, inputs: Any, numbers: Array) -> Any:
        network, sampling = self._model.network(parameters), self._sampling

        def draw(logits: Array, number: Array, nth: Array) -> Array:
            key = jax.random.fold_in(jax.random.fold_in(jax.random.key(sampling.seed), number), nth)
            logits, end_id = self._allowed(logits, nth), self._model.tokenizer.end_id
            drawn = draw_token(logits, key, sampling)
            if self._model.eager_end:
                return jnp.where(logits.argmax() == end_id, end_id, drawn)
            return drawn

        def step(carry: Any, inputs: Any) -> Any:
            forced, nth = inputs
            logits, cache = network.decode(*carry)
            tokens = jnp.where(forced == _FREE, jax.vmap(draw)(logits, numbers, nth), forced)
            return (tokens.astype(jnp.int32), cache), tokens

        return jax.lax.scan(step, carry, inputs)

    def _confirmed(self, parameters: Any, cache: Any, guess: Array, nth: Array) -> Any:
        """Returns the best token after each of a guess, and how many of them follow right ones."""
        network = cast(PaddedNetwork, self._model.network(parameters))
        hidden, cache = network.extend(guess[None], cache)
        logits = jax.vmap(self._allowed)(network.logits(hidden[0]), nth + jnp.arange(len(guess)))
        best = logits.argmax(axis=1)
        count = 1 + (best[:-1] == guess[1:]).cumprod().sum()
        return (best, count), cache._replace(filled=cache.filled - len(guess) + count)

    def _likeliest(
        self, parameters: Any, cache: Any, parents: Array, ids: Array, nth: Array
    ) -> Any:
        cache = jax.tree.map(lambda x: x[parents] if x.ndim else x, cache)
        logits, cache = self._model.network(parameters).decode(ids, cache)
        scores = jax.vmap(self._allowed, (0, None))(jax.nn.log_softmax(logits), nth)
        return jax.lax.top_k(scores, min(self._sampling.beams + 1, scores.shape[1])), cache


def _round_up(count: int, step: int) -> int:
    return count + -count % step
