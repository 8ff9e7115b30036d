"""Sequences that advance together, each from its own position, in shapes that are compiled once.

Each has a cache of one row. Several are stacked and decoded under `vmap`, so that one may join or
leave at any token, whatever the model. A sequence that is alone keeps its cache to itself.
"""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding
from jaxtyping import Array

from longloom.common.language.network import LanguageModel, PaddedNetwork
from longloom.common.nn.parameters import Parameters
from longloom.common.parallel import compiling
from longloom.common.parallel.meshes import EVERYWHERE

_CHUNK = 16  # A CPU multiplies 16 rows at a time, so 24 would cost as much as 32.
_CAPACITY_STEP = 32
_PADDING = -1


class _Prompt(NamedTuple):
    unread: np.ndarray
    scored: bool
    cache: Any


class Slots:
    def __init__(self, model: LanguageModel, parameters: Parameters, count: int, length: int):
        self._model, self._parameters, self._count, self.length = model, parameters, count, length
        self._chunk = model.prefill_length or length
        self._capacity = length
        if model.left_padding:
            # An opening is read at once, since its tokens may see each other both ways.
            self._chunk = _CHUNK * -(-max(1, len(model.opening)) // _CHUNK)
            self._capacity += 2 * self._chunk  # The last chunks of opening and prompt are padded.
            self._capacity += -self._capacity % _CAPACITY_STEP

        # With one layout for all results, none is a new kind of argument that needs compiling.
        whole: Any = jax.tree.leaves(parameters)[0].sharding
        if isinstance(whole, NamedSharding):
            whole = NamedSharding(model.mesh, EVERYWHERE)

        def compiled(function: Any, *donated: int) -> Any:
            return compiling.jit(function, model.mesh, donate_argnums=donated, out_shardings=whole)

        self._empty = compiled(self._empty_cache)
        self._read = compiled(self._read_chunk, 2)
        self._logits = compiled(lambda p, x: cast(PaddedNetwork, model.network(p)).logits(x[0]))
        self._decode_one = compiled(self._decode, 2)
        self._decode_all = compiled(jax.vmap(self._decode, (None, 0, 0)), 2)
        self._insert = compiled(_inserted, 0)
        self._grown = compiled(lambda p, x: jax.tree.map(_starting_with, self._empty_cache(p), x))
        self._extract = compiled(lambda stack, slot: jax.tree.map(lambda x: x[slot], stack))
        self._copy = compiled(lambda cache: jax.tree.map(jnp.copy, cache))
        self._stacked = compiled(lambda x: jax.tree.map(lambda x: jnp.stack([x] * count), x))
        self.reset()

    def reset(self) -> None:
        self._prompts: dict[Hashable, _Prompt] = {}
        self._alone: dict[Hashable, Any] = {}
        self._slots: dict[Hashable, int] = {}
        self._stack: Any = None
        self._opened: tuple[np.ndarray, Any] | None = None
        self._filled = np.zeros(self._count, int)

    def warm_up(self) -> None:
        """Compiles all that a request can need, and reads what most prompts start with."""
        opening = self._model.usual_start()
        if self._model.left_padding and 0 < len(opening) < self.length:
            self._read_whole("opening", opening)
            self._opened = opening, self._alone.pop("opening")
        ids = np.pad(opening, (0, self._chunk))[: self.length - 1]
        for owner, scored in enumerate((False, True)):
            self._read_whole(owner, ids[: self.at_once(len(ids), scored)], scored)
        if self._count > 1:
            self.step({0: 0, 1: 0})
        self.release(1)
        self.step({0: 0})
        self.release(0)

    def at_once(self, count: int, scored: bool) -> int:
        """Returns how many of a prompt's first tokens `admit` can take. The others need steps."""
        if self._model.left_padding:
            return count
        return 0 if scored else count - count % self._chunk

    def admit(self, owner: Hashable, ids: np.ndarray, scored: bool = False) -> None:
        """Starts a sequence. It can take no step until `read` has gone through these ids."""
        opening, opened = self._opened or (ids[:0], None)
        if opened is not None and not scored and np.array_equal(ids[: len(opening)], opening):
            ids, cache = ids[len(opening) :], self._copy(opened)
        else:
            cache = self._empty(self._parameters)
        self._keep(owner, _Prompt(ids, scored, cache))

    def is_reading(self, owner: Hashable) -> bool:
        return owner in self._prompts

    def read(self, owner: Hashable) -> list[np.ndarray]:
        """Reads one chunk of a prompt. If it is scored, returns the logits after each id."""
        unread, scored, cache = self._prompts[owner]
        ids = unread[: self._chunk].astype(np.int32)
        padded = np.pad(ids, (0, self._chunk - len(ids)), constant_values=_PADDING)
        hidden, cache = self._read(self._parameters, padded[None], cache)
        self._keep(owner, _Prompt(unread[len(ids) :], scored, cache))
        if not scored:
            return []
        return list(np.asarray(self._logits(self._parameters, hidden))[: len(ids)])

    def release(self, owner: Hashable) -> None:
        self._prompts.pop(owner, None)
        self._alone.pop(owner, None)
        if owner in self._slots:
            self._filled[self._slots.pop(owner)] = self._capacity

    def take_out(self, owner: Hashable) -> Any:
        """Releases a sequence that is past its prompt, and returns its cache."""
        slot = self._slots.get(owner)
        cache = self._alone[owner] if slot is None else self._extract(self._stack, slot)
        self.release(owner)
        return cache

    def resume(self, owner: Hashable, shorter_cache: Any) -> None:
        """Only a `PaddedNetwork`'s cache can grow so."""
        self._alone[owner] = self._grown(self._parameters, shorter_cache)

    def step(self, tokens: Mapping[Any, int]) -> list[np.ndarray]:
        """Gives every sequence past its prompt a token, and returns the logits that follow."""
        if len(tokens) == 1:
            ((owner, token),) = tokens.items()
            cache = self.take_out(owner)
            logits, self._alone[owner] = self._decode_one(self._parameters, np.int32(token), cache)
            return [np.asarray(logits)]
        self._fill_stack()
        previous = np.zeros(self._count, np.int32)
        own = [self._slots[owner] for owner in tokens]
        previous[own] = list(tokens.values())
        logits, self._stack = self._decode_all(self._parameters, previous, self._stack)
        self._filled += 1
        return list(np.asarray(logits)[own])

    def _keep(self, owner: Hashable, prompt: _Prompt) -> None:
        if len(prompt.unread):
            self._prompts[owner] = prompt
        else:
            self._prompts.pop(owner, None)
            self._alone[owner] = prompt.cache

    def _read_whole(self, owner: Hashable, ids: np.ndarray, scored: bool = False) -> None:
        self.admit(owner, ids, scored)
        while self.is_reading(owner):
            self.read(owner)

    def _fill_stack(self) -> None:
        """Free slots are decoded too, so they start afresh before they pass their capacity."""
        if self._stack is None:
            self._stack = self._stacked(self._empty(self._parameters))
        for slot in sorted(set(range(self._count)) - set(self._slots.values())):
            if self._alone:
                owner, cache = self._alone.popitem()
                self._slots[owner] = slot
                self._stack = self._insert(self._stack, slot, cache)
            elif self._filled[slot] >= self._capacity:
                self._stack = self._insert(self._stack, slot, self._empty(self._parameters))
                self._filled[slot] = 0

    def _empty_cache(self, parameters: Parameters) -> Any:
        """JAX would compile again once a weakly typed array has been written to."""
        cache = self._model.network(parameters).empty_cache(1, self._capacity)
        return jax.tree.map(lambda x: jnp.asarray(x, x.dtype), cache)

    def _read_chunk(self, parameters: Parameters, ids: Array, cache: Any) -> tuple[Any, Any]:
        network = self._model.network(parameters)
        if self._model.left_padding:
            return cast(PaddedNetwork, network).extend(ids, cache)
        return None, network.prefill(ids, cache)

    def _decode(self, parameters: Parameters, previous: Array, cache: Any) -> tuple[Array, Any]:
        logits, cache = self._model.network(parameters).decode(previous[None], cache)
        return logits[0], cache


def _starting_with(array: Array, start: Array) -> Array:
    return jax.lax.dynamic_update_slice(array, start, [0] * array.ndim)


def _inserted(stack: Any, slot: Array, cache: Any) -> Any:
    return jax.tree.map(lambda rows, row: rows.at[slot].set(row), stack, cache)
