"""Projections to heads, and attention over any set of keys."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from longloom.common.nn.layers import drop, split_heads, upcast
from longloom.common.nn.norms import rms_normalize
from longloom.common.nn.reductions import row_peaks, row_sums
from longloom.htrans.config import ModelConfig
from longloom.htrans.dense import dense

Heads = Float[Array, "batch head time d"]

HIDDEN = -1e6
_NOTHING = -1e3  # The score of an extra key without a value: who sees no other gets zero.


class KeysAndValues(NamedTuple):
    keys: Heads
    values: Heads


class Queries(nnx.Module):
    """One set of queries, with the scale that each head puts on its scores."""

    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        self.config = config
        self.project = _to_heads(config, dtype, rngs)
        if config.normalize_keys:
            scale = jnp.full(config.heads, config.attention_scale)
            self.scale = nnx.Param(scale, axes=("heads",))

    def __call__(self, x: Float[Array, "batch time width"]) -> Heads:
        """Returns the queries with their scale in them."""
        config, queries = self.config, split_heads(self.project(x), self.config.heads)
        if not config.normalize_keys:
            return queries * config.head_size**-0.5
        return _unit(queries) * self.scale[...][:, None, None].astype(queries.dtype)

    def scaled(self, bias: Float[Array, "head distance"]) -> Float[Array, "head distance"]:
        return bias * self.scale[...][:, None] if self.config.normalize_keys else bias


class KeyValueProjection(nnx.Module):
    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        self.config = config
        self.key, self.value = _to_heads(config, dtype, rngs), _to_heads(config, dtype, rngs)

    def __call__(self, x: Float[Array, "batch time width"]) -> KeysAndValues:
        keys, values = (split_heads(f(x), self.config.heads) for f in (self.key, self.value))
        return KeysAndValues(_unit(keys) if self.config.normalize_keys else keys, values)


def attend(
    queries: Array, seen: KeysAndValues, bias: Array | None = None, dropout: Array | None = None
) -> Array:
    weights, mass = weigh(queries, seen.keys, bias)
    return mix(drop(weights, dropout), mass, seen.values)


def attend_above(threshold: Array, queries: Array, seen: KeysAndValues, bias: Array) -> Array:
    """A key that scores `threshold` weighs as much as reading nothing, so poor keys give little."""
    return mix(*weigh(queries, seen.keys, bias - threshold, nothing=0.0), seen.values)


def weigh(
    queries: Array, keys: Array, bias: Array | None, nothing: float = _NOTHING
) -> tuple[Array, Array]:
    """Returns a softmax before its division: the weights, and their mass for each query."""
    scores = upcast(queries @ keys.mT)
    scores = scores if bias is None else scores + bias
    peak = row_peaks(jax.lax.stop_gradient(scores), nothing)
    weights = jnp.exp(scores - peak)
    return weights, row_sums(weights) + jnp.exp(nothing - peak)


def mix(weights: Array, mass: Array, values: Array) -> Array:
    mixed = jnp.einsum("...qk,...kd->...qd", weights.astype(values.dtype), values)
    return (mixed / mass).astype(values.dtype)


def hiding(visible: Bool[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.where(visible, 0.0, HIDDEN)


def _to_heads(config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> nnx.Linear:
    heads = ("heads", config.heads * config.head_size)
    return dense(("embed", config.width), heads, dtype, rngs)


def _unit(x: Array) -> Array:
    size = x.shape[-1]
    return rms_normalize(x, 1e-6 / size) * size**-0.5
