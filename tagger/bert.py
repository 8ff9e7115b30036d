"""The layers of BERT and XLM-R, on weights under Transformers' names. They are never trained."""

import dataclasses
from collections.abc import Mapping

import jax
from jaxtyping import Array, Float, Int

from longloom.common.nn.layers import attend, split_heads, upcast
from longloom.tagger.transformer import same_sentence

Weights = Mapping[str, Array]
Hidden = Float[Array, "row place width"]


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
        attended = attend(q, k, v, same_sentence(sentences))
        x += _dense(weights, "attention.output.dense", attended)
        x = self._norm(weights, "attention.output.LayerNorm", x)
        hidden = jax.nn.gelu(_dense(weights, "intermediate.dense", x), approximate=False)
        return self._norm(weights, "output.LayerNorm", x + _dense(weights, "output.dense", hidden))

    def _norm(self, weights: Weights, name: str, x: Hidden) -> Hidden:
        x = jax.nn.standardize(x, variance=x.var(axis=-1, keepdims=True), epsilon=self.epsilon)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _dense(weights: Weights, name: str, x: Array) -> Array:
    rows = upcast(x.reshape(-1, x.shape[-1]) @ weights[f"{name}.weight"])
    return (rows + weights[f"{name}.bias"]).reshape(*x.shape[:-1], -1)
