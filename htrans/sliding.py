"""Attention over a sliding window, in blocks of queries that share a run of keys.

The blocks run all at once, or in a loop with a backward pass of its own. That keeps each block's
scores in the CPU's cache, and adds the gradients of overlapping keys in place.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from longloom.common.nn.blocks import TimeBlock
from longloom.common.nn.layers import drop, upcast
from longloom.common.nn.tiling import tiling
from longloom.htrans import positions
from longloom.htrans.attention import HIDDEN, Heads, KeysAndValues, attend, hiding, mix, weigh
from longloom.htrans.config import ModelConfig

_MOST_QUERIES, _DROPOUT_QUERIES = 128, 32
_MOST_SCORES, _MOST_GROUPS = 100_000, 4


class _Band(NamedTuple):
    """What all blocks share. Its keys start a window before its queries."""

    bias: Float[Array, "head queries keys"]
    past_visible: Bool[Array, " batch"] | None
    dropout: Float[Array, "head queries keys"] | None

    def bias_at(self, start: Array) -> Array:
        if self.past_visible is None:
            return self.bias
        queries, keys = self.bias.shape[1:]
        visible = self.past_visible[:, None] | (start + jnp.arange(keys) >= keys - queries)
        return self.bias + hiding(visible)[:, None, None]

    def starts(self, queries: Heads) -> Array:
        return jnp.arange(0, queries.shape[2], self.bias.shape[1])

    def blocks(self, start: Array) -> tuple[TimeBlock, TimeBlock]:
        return TimeBlock(start, self.bias.shape[1]), TimeBlock(start, self.bias.shape[2])


class _Group(NamedTuple):
    """Some of the heads."""

    queries: Heads
    seen: KeysAndValues
    band: _Band


def query_block(config: ModelConfig) -> int:
    """How many queries share their keys. Fewer waste less on the masked corners of the band."""
    # A dropout mask has the shape of a block, and must be the same on every platform.
    fewest = _DROPOUT_QUERIES if config.attention_dropout else tiling().window_queries
    return math.gcd(config.window, _MOST_QUERIES, max(fewest, config.window // 4))


def sliding_attention(
    config: ModelConfig,
    queries: Heads,
    seen: KeysAndValues,
    by_distance: Float[Array, "head distance"],
    past_visible: Bool[Array, " batch"] | None,
    dropout: Float[Array, "head queries keys"] | None,
) -> Heads:
    """`seen` starts a window before `queries`, with a past that may be hidden."""
    bias = positions.toeplitz(by_distance, query_block(config), HIDDEN)
    loops = tiling().loops_over_cache_blocks and config.scans(queries.shape[2])
    run = _in_a_loop if loops else _at_once
    return run(queries, seen, _Band(bias, past_visible, dropout))


def _at_once(queries: Heads, seen: KeysAndValues, band: _Band) -> Heads:
    block, keys = band.bias.shape[1:]
    count = queries.shape[2] // block

    def in_blocks(x: Heads) -> Float[Array, "batch head n block d"]:
        return x.reshape(*x.shape[:2], -1, block, x.shape[-1])

    def in_runs(x: Heads) -> Float[Array, "batch head n keys d"]:
        return jnp.concatenate([in_blocks(x)[:, :, i : i + count] for i in range(keys // block)], 3)

    def one_block(queries: Heads, seen: KeysAndValues, start: Array) -> Heads:
        return attend(queries, seen, band.bias_at(start), band.dropout)

    inputs = in_blocks(queries), jax.tree.map(in_runs, seen), band.starts(queries)
    return jax.vmap(one_block, (2, 2, 0), 2)(*inputs).reshape(queries.shape)


def _in_a_loop(queries: Heads, seen: KeysAndValues, band: _Band) -> Heads:
    """Cuts the heads into a few groups, if the scores of all would overflow one core's cache.

    XLA never runs two loops at once, but it does give each core a group within one trip.
    """
    rows, heads = queries.shape[:2]
    counts = [n for n in range(1, _MOST_GROUPS + 1) if heads % n == 0]
    count = next((n for n in counts if rows * band.bias.size <= n * _MOST_SCORES), counts[-1])

    def one_group(part: slice) -> _Group:
        bias, dropout = jax.tree.map(lambda x: x[part], (band.bias, band.dropout))
        own_queries, own_seen = jax.tree.map(lambda x: x[:, part], (queries, seen))
        return _Group(own_queries, own_seen, _Band(bias, band.past_visible, dropout))

    size = heads // count
    groups = [one_group(slice(i, i + size)) for i in range(0, heads, size)]
    return jnp.concatenate(_looped(groups), axis=1)


class _Scan(NamedTuple):
    """The arguments of `jax.lax.scan`."""

    body: Callable[[Any, Any], tuple[Any, Any]]
    carry: Any
    inputs: Any


def _side_by_side(scans: Iterable[_Scan]) -> tuple[Any, Any]:
    """Runs scans of one length as a single loop. Returns all their carries, and their outputs."""
    bodies, carries, inputs = zip(*scans, strict=True)

    def trip(carries: Any, inputs: Any) -> Any:
        results = (body(*own) for body, *own in zip(bodies, carries, inputs, strict=True))
        return tuple(zip(*results, strict=True))

    return jax.lax.scan(trip, carries, inputs)


def _forward(groups: list[_Group]) -> tuple[Any, Any]:
    outs, softmaxes = _side_by_side(map(_attending, groups))
    return outs, (groups, outs, softmaxes)


def _backward(saved: Any, douts: Any) -> tuple[list[_Group]]:
    grads, _ = _side_by_side(map(_differentiating, *saved, douts))
    dgroups = [
        _Group(dqueries, KeysAndValues(dkeys.mT, dvalues.mT), _Band(dbias, None, None))
        for dqueries, dkeys, dvalues, dbias in grads
    ]
    return (dgroups,)


def _attending(group: _Group) -> _Scan:
    queries, seen, band = group
    columns = seen.keys.mT  # The CPU multiplies faster in this layout.

    def one_block(out: Heads, start: Array) -> tuple[Heads, Any]:
        own, run = band.blocks(start)
        keys = run._replace(axis=-1).read(columns).mT
        weights, mass = weigh(own.read(queries), keys, band.bias_at(start))
        mixed = mix(drop(weights, band.dropout), mass, run.read(seen.values))
        return own.write(out, mixed), (weights, mass)

    return _Scan(one_block, jnp.zeros_like(queries), band.starts(queries))


def _differentiating(group: _Group, out: Heads, softmaxes: Any, dout: Heads) -> _Scan:
    queries, seen, band = group
    dtype, values = queries.dtype, seen.values.mT

    # Sums for keys and values are kept transposed, so that the larger weights need not be.
    def one_block(grads: Any, inputs: Any) -> Any:
        (dqueries, dkeys, dvalues, dbias), (start, (weights, mass)) = grads, inputs
        own, run = band.blocks(start)
        across = run._replace(axis=-1)
        dmixed = (own.read(dout) / mass).astype(dtype)
        dweights = drop(upcast(dmixed @ across.read(values)), band.dropout)
        dscores = weights * (dweights - (upcast(dmixed) * own.read(out)).sum(-1, keepdims=True))
        return (
            own.write(dqueries, dscores.astype(dtype) @ run.read(seen.keys)),
            across.add(dkeys, own.read(queries).mT @ dscores.astype(dtype)),
            across.add(dvalues, dmixed.mT @ drop(weights, band.dropout).astype(dtype)),
            dbias + dscores.sum(axis=0),
        ), None

    zeros = tuple(map(jnp.zeros_like, (queries, seen.keys.mT, values, band.bias)))
    return _Scan(one_block, zeros, (band.starts(queries), softmaxes))


_looped = jax.custom_vjp(lambda groups: _forward(groups)[0])
_looped.defvjp(_forward, _backward)
