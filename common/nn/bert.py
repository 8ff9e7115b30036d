"""The layers of BERT, XLM-R and MPNet, on weights under BERT's names. They are never trained."""

import dataclasses
from collections.abc import Mapping

import jax
from jaxtyping import Array, Float, Int

from longloom.common.nn.distances import two_way_buckets
from longloom.common.nn.layers import attend, same_sentence, split_heads, upcast
from longloom.common.nn.matrices import Matrix

Weights = Mapping[str, Array]
Hidden = Float[Array, "row place width"]

DISTANCES = "relative_attention_bias.weight"
"""MPNet's or T5's bias for each bucket of distances and head, which all its layers share."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Bert:
    heads: int
    epsilon: float

    def embed(self, weights: Weights, summed: Hidden) -> Hidden:
        return self._norm(weights, "LayerNorm", summed)

    def layer(self, weights: Weights, x: Hidden, sentences: Int[Array, "row place"]) -> Hidden:
        q, k, v = (
            split_heads(_dense(weights, f"attention.self.{name}", x), self.heads)
            for name in ("query", "key", "value")
        )
        bias = None
        if DISTANCES in weights:
            bias = weights[DISTANCES].T[:, two_way_buckets(x.shape[1], len(weights[DISTANCES]))]
        attended = attend(q, k, v, same_sentence(sentences), bias=bias)
        x += _dense(weights, "attention.output.dense", attended)
        x = self._norm(weights, "attention.output.LayerNorm", x)
        hidden = jax.nn.gelu(_dense(weights, "intermediate.dense", x), approximate=False)
        return self._norm(weights, "output.LayerNorm", x + _dense(weights, "output.dense", hidden))

    def _norm(self, weights: Weights, name: str, x: Hidden) -> Hidden:
        x = jax.nn.standardize(x, variance=x.var(axis=-1, keepdims=True), epsilon=self.epsilon)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _dense(weights: Weights, name: str, x: Array) -> Array:
    rows = upcast(Matrix(weights[f"{name}.weight"]).multiply(x.reshape(-1, x.shape[-1])))
    return (rows + weights[f"{name}.bias"]).reshape(*x.shape[:-1], -1)
