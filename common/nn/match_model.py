"""Lets a model use the matches of datasets/text/matches.py, at its input and in its prediction.

It is a pointer mixture (Merity et al., 2017) over the tokens that followed the same context before.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from longloom.common.nn.layers import linear, table, upcast
from longloom.common.nn.match_index import Candidates
from longloom.datasets.text.matches import NO_MATCH, Matching
from longloom.datasets.text.wrapping import Wrapping, unwrapped

Logits = Float[Array, "*rest vocab"]

_FEATURES = 16
_EMBEDDING_GAIN = 0.3
_FIRST_POINTER_LOGIT = -5.0
_LEAST_PROB = 1e-30
_OWN_LOSS_SHARE = 0.5


class Prediction(NamedTuple):
    """The layers' own logits, and the share of the probability for them and each candidate."""

    own: Logits
    shares: Float[Array, "*rest own_and_candidates"] | None = None
    candidates: Candidates | None = None
    wrapping: Wrapping | None = None

    def logits(self) -> Logits:
        if self.shares is None or self.candidates is None:
            return self.own
        probs, size = self.shares[..., :1] * jax.nn.softmax(self.own), self.own.shape[-1]
        starts = size * jnp.arange(probs.size // size).reshape(*probs.shape[:-1], 1)
        places = starts + jnp.maximum(self.candidates, 0)
        pointed = jnp.zeros(probs.size, probs.dtype)
        pointed = pointed.at[places].add(self.shares[..., 1:], mode="promise_in_bounds")
        pointed = pointed.reshape(probs.shape)
        if self.wrapping:
            ids = jnp.arange(size)
            pointed = pointed[..., unwrapped(self.wrapping, ids)] * self._parts(ids)
        return jnp.log(probs + pointed + _LEAST_PROB)

    def losses(self, labels: Int[Array, "*rest"]) -> Float[Array, "*rest"]:
        """Returns the mixture's loss, with a gradient that also teaches the layers on their own.

        They would otherwise learn nothing from a token that a match has already foretold.
        """
        own = optax.softmax_cross_entropy_with_integer_labels(self.own, labels)
        if self.shares is None or self.candidates is None:
            return own
        ids = labels[..., None]
        right = self.candidates == unwrapped(self.wrapping, ids)
        pointed = self.shares[..., 1:].sum(axis=-1, where=right)
        if self.wrapping:
            pointed *= self._parts(ids)[..., 0]
        mixed = -jnp.log(self.shares[..., 0] * jnp.exp(-own) + pointed + _LEAST_PROB)
        towards_own = _OWN_LOSS_SHARE * (own - mixed)
        return mixed + (towards_own - jax.lax.stop_gradient(towards_own))

    def _parts(self, ids: Int[Array, "*#rest ids"]) -> Float[Array, "*rest ids"]:
        """A candidate that is a space may come as a line break. The layers say how likely it is."""
        assert self.wrapping
        line_break, space = self.wrapping
        odds = (self.own[..., line_break] - self.own[..., space])[..., None]
        unbroken = jnp.where(ids == space, jax.nn.sigmoid(-odds), 1)
        return jnp.where(ids == line_break, jax.nn.sigmoid(odds), unbroken)


class MatchEmbedding(nnx.Module):
    """Tells the layers of each order's latest candidate, and of its evidence."""

    def __init__(
        self, matching: Matching, vocab_size: int, width: int, dtype: DTypeLike, rngs: nnx.Rngs
    ):
        self.matching, features = matching, ("match", len(matching.orders) * _FEATURES)
        self.tokens = table(("vocab", vocab_size + 1), _FEATURES, rngs)
        self.evidence = table(("position", _kinds_of_evidence(matching)), _FEATURES, rngs)
        self.out = linear(features, ("embed", width), zero=True, dtype=dtype, rngs=rngs)

    def __call__(self, candidates: Candidates | None) -> Float[Array, "*rest width"]:
        assert candidates is not None
        latest = candidates[..., :: self.matching.depth]
        evidence = _evidence(self.matching, unwrapped(self.matching.wrapping, candidates))
        features = self.evidence[...][evidence]
        features += self.tokens[...][latest - NO_MATCH]
        return _EMBEDDING_GAIN * upcast(self.out(features.reshape(*candidates.shape[:-1], -1)))


class MatchMixture(nnx.Module):
    """Weighs a candidate by its order's evidence, that of the longest match, and the context."""

    def __init__(self, matching: Matching, width: int, dtype: DTypeLike, rngs: nnx.Rngs):
        self.matching, orders = matching, ("match", len(matching.orders))
        kinds = "position", _kinds_of_evidence(matching)
        self.by_evidence = table(kinds, matching.depth, rngs, deviation=0.0)
        self.by_longest = table(kinds, orders[1], rngs, deviation=0.0)
        self.gates = linear(("embed", width), orders, bias=True, zero=True, dtype=dtype, rngs=rngs)

    def __call__(
        self, hidden: Float[Array, "*rest width"], logits: Logits, candidates: Candidates | None
    ) -> Prediction:
        assert candidates is not None
        candidates = unwrapped(self.matching.wrapping, candidates)
        exists, evidence = candidates != NO_MATCH, _evidence(self.matching, candidates)
        longest = jnp.where(exists[..., :: self.matching.depth], evidence, 0).max(axis=-1)
        by_order = _FIRST_POINTER_LOGIT + upcast(self.gates(hidden)) + self.by_longest[...][longest]
        pointers = (by_order[..., None] + self.by_evidence[...][evidence]).reshape(exists.shape)
        pointers = jnp.where(exists, pointers, -jnp.inf)
        own = jnp.zeros_like(pointers[..., :1])
        shares = jax.nn.softmax(jnp.concatenate([own, pointers], -1))
        return Prediction(logits, shares, candidates, self.matching.wrapping)


def _kinds_of_evidence(matching: Matching) -> int:
    return len(matching.orders) * (matching.depth + 1) ** 2 * 2


def _evidence(matching: Matching, candidates: Candidates) -> Int[Array, "*rest order"]:
    """Returns one number for four facts, which rises with the first.

    They are the order, how many candidates it has, how many of them agree with its latest, and
    whether the next order's latest does.
    """
    orders, counts = len(matching.orders), matching.depth + 1
    by_order = candidates.reshape(*candidates.shape[:-1], orders, matching.depth)
    latest, exists = by_order[..., 0], by_order != NO_MATCH
    agreeing = (exists & (by_order == latest[..., None])).sum(axis=-1)
    kind = (jnp.arange(orders) * counts + exists.sum(axis=-1)) * counts + agreeing
    return 2 * kind + (latest == jnp.roll(latest, -1, axis=-1))
