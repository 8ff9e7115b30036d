"""Finds a document's matches token by token, for decoding: a hash table with chains, as in zlib."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt32

from longloom.datasets.text.matches import MULTIPLIERS, NO_MATCH, REACH, Matching
from longloom.datasets.text.wrapping import unwrapped

Candidates = Int[Array, "*rest candidates"]
_NOWHERE = -1


class MatchIndex(NamedTuple):
    """Positions count from the start of the document. Position t lies at t modulo `size`."""

    position: Int[Array, " batch"]
    recent: UInt32[Array, "batch longest_order"]
    latest: Int[Array, "batch order slot"]
    """The last position of each context, in a table with linear probing that is half empty."""
    hashes: UInt32[Array, "batch order size"]
    links: Int[Array, "batch order size"]
    tokens: Int[Array, "batch size"]


def empty_index(matching: Matching | None, batch: int, capacity: int) -> MatchIndex | None:
    if matching is None:
        return None
    orders, size = len(matching.orders), min(capacity, REACH)
    return MatchIndex(
        position=jnp.zeros(batch, jnp.int32),
        recent=jnp.zeros((batch, matching.orders[-1]), jnp.uint32),
        latest=jnp.full((batch, orders, 2 * size), _NOWHERE, jnp.int32),
        hashes=jnp.zeros((batch, orders, size), jnp.uint32),
        links=jnp.zeros((batch, orders, size), jnp.int32),
        tokens=jnp.zeros((batch, size), jnp.int32),
    )


def read(
    matching: Matching | None, index: MatchIndex | None, previous: Int[Array, "batch time"]
) -> tuple[MatchIndex | None, Candidates | None]:
    """Takes in tokens, and returns the matches of the position after each, if the model has any."""
    if matching is None or index is None:
        return None, None

    def step(index: MatchIndex, tokens: Array) -> tuple[MatchIndex, Candidates]:
        return _advance(matching, index, tokens)

    index, candidates = jax.lax.scan(step, index, previous.T)
    return index, candidates.swapaxes(0, 1)


def index_of(matching: Matching, previous: np.ndarray, capacity: int) -> MatchIndex | None:
    """Returns the index of one row that has taken in these tokens."""
    return _filled(matching, np.pad(previous, (0, capacity - len(previous))), len(previous))


@functools.partial(jax.jit, static_argnums=0)
def _filled(matching: Matching, previous: Array, count: int) -> MatchIndex | None:
    def step(t: Array, index: MatchIndex) -> MatchIndex:
        return _advance(matching, index, previous[t][None])[0]

    return jax.lax.fori_loop(0, count, step, empty_index(matching, 1, len(previous)))


def _advance(
    matching: Matching, index: MatchIndex, previous: Int[Array, " batch"]
) -> tuple[MatchIndex, Candidates]:
    """Takes in one token. At a document's first position, `previous` is ignored."""
    batch, orders, size = index.links.shape
    rows, columns = jnp.ogrid[:batch, :orders]
    position = index.position[:, None]
    place = position % size
    first = position - place  # Whatever lies before is forgotten.
    newest = unwrapped(matching.wrapping, previous[:, None]).astype(jnp.uint32)
    recent = jnp.concatenate([newest, index.recent[:, :-1]], axis=1)
    recent = jnp.where(place == 0, 0, recent)
    products = recent * MULTIPLIERS[: recent.shape[1]]
    hashes = jnp.stack(
        [products[:, :order].sum(1, jnp.uint32) for order in matching.orders], axis=1
    )
    index = index._replace(hashes=index.hashes.at[rows, columns, place].set(hashes))
    slots, earlier = _probe(index, hashes, first)
    index = MatchIndex(
        index.position + 1,
        recent,
        index.latest.at[rows, columns, slots].set(position),
        index.hashes,
        index.links.at[rows, columns, place].set(earlier),
        index.tokens.at[rows, (place - 1) % size].set(previous[:, None]),
    )
    found, earlier = [], jnp.broadcast_to(position, earlier.shape)
    for _ in range(matching.depth):
        linked = index.links[rows, columns, earlier % size]
        earlier = jnp.where(earlier >= first, linked, _NOWHERE)
        found.append(jnp.where(earlier >= first, index.tokens[rows, earlier % size], NO_MATCH))
    return index, jnp.stack(found, axis=-1).reshape(batch, -1)


def _probe(
    index: MatchIndex, hashes: UInt32[Array, "batch order"], first: Int[Array, "batch 1"]
) -> tuple[Array, Array]:
    """Returns each context's slot in `latest`, and the position that the slot holds.

    A table is read only after its write, or in this loop. Else XLA copies it for each token.
    """
    batch, orders, size = index.links.shape
    rows, columns = jnp.ogrid[:batch, :orders]

    def advance(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        slots, _, is_anothers = state
        slots = (slots + is_anothers) % (2 * size)
        held = index.latest[rows, columns, slots]
        return slots, held, (held >= first) & (index.hashes[rows, columns, held % size] != hashes)

    home = ((hashes ^ hashes >> 15) % (2 * size)).astype(jnp.int32)
    before = home - 1, home, jnp.ones(home.shape, bool)
    return jax.lax.while_loop(lambda state: state[2].any(), advance, before)[:2]
