"""Scores each word's heads, as Dozat and Manning do, and then its relation to one of them."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from longloom.common.nn.layers import linear, table, upcast
from longloom.common.nn.rngs import RowRngs

_ARC_SIZE, _RELATION_SIZE, _MASKED = 128, 96, -1e9
_DISTANCES = np.array([1, 2, 3, 4, 5, 7, 10, 15, 25, 40])
_BUCKETS = 2 * len(_DISTANCES) + 1

Roles = Float[Array, "row place two_sizes"]
"""For relations: each word's vector as a dependent, then as a head."""


class Biaffine(nnx.Module):
    """A word that is its own head is the root."""

    def __init__(self, width: int, relations: int, dtype: DTypeLike, rngs: nnx.Rngs):
        def dense(
            inputs: tuple[str, int], outputs: tuple[str, int], zero: bool = False
        ) -> nnx.Linear:
            return linear(inputs, outputs, bias=True, zero=zero, dtype=dtype, rngs=rngs)

        arc, relation = ("arc", _ARC_SIZE), ("relation", _RELATION_SIZE)
        self.arc_roles = dense(("embed", width), ("roles", 2 * _ARC_SIZE))
        self.query = dense(arc, ("query", _ARC_SIZE), zero=True)
        self.distance = dense(arc, ("buckets", _BUCKETS), zero=True)
        if relations:
            self.relation_roles = dense(("embed", width), ("roles", 2 * _RELATION_SIZE))
            self.pair = dense(("roles", 3 * _RELATION_SIZE), relation)
            self.pair_distance = table(("distance", _BUCKETS), _RELATION_SIZE, rngs, 0.1)
            self.relation = dense(relation, ("tags", relations), zero=True)

    def arcs(
        self,
        x: Float[Array, "row place width"],
        sentences: Int[Array, "row place"],
        rngs: RowRngs,
        dropout: float,
    ) -> Float[Array, "row place head"]:
        """Returns the log-probability of each place in the row, as the head of each word."""
        roles = rngs.dropout(jax.nn.leaky_relu(self.arc_roles(x), 0.1), dropout)
        dependents, heads = jnp.split(roles, 2, axis=-1)
        places = jnp.arange(x.shape[1])
        buckets = jax.nn.one_hot(_bucket(places - places[:, None]), _BUCKETS)
        scores = upcast(self.query(dependents) @ heads.mT) * _ARC_SIZE**-0.25
        scores *= places != places[:, None]
        scores += jnp.einsum("rpb,phb->rph", upcast(self.distance(dependents)), buckets)
        together = sentences[:, :, None] == sentences[:, None, :]
        return jax.nn.log_softmax(jnp.where(together, scores, _MASKED))

    def roles(self, x: Float[Array, "row place width"], rngs: RowRngs, dropout: float) -> Roles:
        return rngs.dropout(jax.nn.leaky_relu(self.relation_roles(x), 0.1), dropout)

    def relations(
        self, roles: Roles, heads: Int[Array, "row place"]
    ) -> Float[Array, "row place relation"]:
        """Returns log-probabilities, given the place of each word's head."""
        dependent, as_heads = jnp.split(roles, 2, axis=-1)
        head = jax.nn.one_hot(heads, heads.shape[1], dtype=roles.dtype) @ as_heads
        pair = upcast(self.pair(jnp.concatenate([dependent, head, dependent * head], axis=-1)))
        pair += self.pair_distance[_bucket(heads - jnp.arange(heads.shape[1]))]
        return jax.nn.log_softmax(upcast(self.relation(jax.nn.relu(pair))))


def _bucket(distances: Array) -> Array:
    steps = (abs(distances)[..., None] >= _DISTANCES).sum(axis=-1)
    return len(_DISTANCES) + jnp.sign(distances) * steps
