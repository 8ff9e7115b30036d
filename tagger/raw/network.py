"""Dilated convolutions over a text's characters, which say where tokens and sentences end."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from longloom.common.nn.layers import linear, table, upcast
from longloom.common.nn.rngs import RowRngs
from longloom.tagger.raw.orthography import UNKNOWN, TextRows

INSIDE, TOKEN_END, MULTIWORD_END = range(3)
REACH = 64
"""No unit's score depends on one further away: 32 for the layers, and the rest for a feature."""

_DILATIONS = (1, 2, 4, 8, 16, 1)
_WIDTH, _OWN_FEATURES = 64, 3
_DROPOUT, _FEATURE_DROPOUT = 0.2, 0.3


class Ends(NamedTuple):
    """Logits."""

    token: Float[Array, "row place three"]
    sentence: Float[Array, "row place"]

    def nats(self, labels: Int[Array, "row place two"]) -> Float[Array, "row place"]:
        """Whether a sentence ends is asked only where a token does."""
        token = optax.softmax_cross_entropy(self.token, jax.nn.one_hot(labels[..., 0], 3))
        sentence = optax.sigmoid_binary_cross_entropy(self.sentence, labels[..., 1])
        return token + jnp.where(labels[..., 0] == INSIDE, 0, sentence)


class Segmenter(nnx.Module):
    def __init__(self, features: int, dtype: DTypeLike, rngs: nnx.Rngs):
        window, embed = ("window", 3 * _WIDTH), ("embed", _WIDTH)
        self.features = table(("vocab", features + 1), _WIDTH // 2, rngs, 0.1)
        self.layers = nnx.List(
            [linear(window, embed, bias=True, dtype=dtype, rngs=rngs) for _ in _DILATIONS]
        )
        self.ends = linear(embed, ("tags", 4), bias=True, zero=True, dtype=dtype, rngs=rngs)

    def __call__(self, text: TextRows, rngs: RowRngs) -> Ends:
        found = self.features[self._feature_dropout(text, rngs) if rngs.training else text.features]
        own, around = jnp.split(found, [_OWN_FEATURES], axis=-2)
        x = jnp.concatenate([own.sum(axis=-2), around.sum(axis=-2)], axis=-1)
        for i, (layer, dilation) in enumerate(zip(self.layers, _DILATIONS, strict=True)):
            before, after = (_shifted(x, text.paragraphs, by) for by in (dilation, -dilation))
            hidden = jax.nn.relu(upcast(layer(jnp.concatenate([before, x, after], axis=-1))))
            x += rngs.fork(i).dropout(hidden, _DROPOUT)
        logits = upcast(self.ends(x))
        return Ends(logits[..., :3], logits[..., 3])

    def _feature_dropout(self, text: TextRows, rngs: RowRngs) -> Array:
        """As with words, the rare pass for unknown most often. The plainest features stay."""
        assert text.rarities is not None
        shape = text.features.shape[1:]
        uniform = rngs.fork(len(_DILATIONS)).per_row(lambda key: jax.random.uniform(key, shape))
        floor = _FEATURE_DROPOUT * (jnp.arange(shape[-1]) >= _OWN_FEATURES)
        return jnp.where(uniform < floor + text.rarities, UNKNOWN, text.features)


def _shifted(x: Array, paragraphs: Int[Array, "row place"], by: int) -> Array:
    """Returns what lies `by` places before each, or zeros beyond the row and the paragraph."""
    edges = (0, 0, 0), (by, -by, 0)
    is_near = jax.lax.pad(paragraphs, jnp.array(-1, paragraphs.dtype), edges) == paragraphs
    return is_near[..., None] * jax.lax.pad(x, jnp.zeros((), x.dtype), (*edges, (0, 0, 0)))
