"""Scores the lemmas that are proposed for each word, given its vector in context."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from longloom.common.nn.layers import linear, table, upcast
from longloom.tagger.lemmas.lemmatizer import NO_CANDIDATE, Candidates

_SIZE, _MASKED = 64, -1e9


class LemmaScorer(nnx.Module):
    def __init__(self, width: int, scripts: int, dtype: DTypeLike, rngs: nnx.Rngs):
        self.query = linear(("embed", width), ("query", _SIZE), bias=True, dtype=dtype, rngs=rngs)
        self.scripts = table(("vocab", scripts + 1), _SIZE, rngs, 0.02)
        self.known = nnx.Param(jnp.zeros(_SIZE), axes=("query",))

    def __call__(
        self, x: Float[Array, "row place width"], candidates: Candidates
    ) -> Float[Array, "row place candidate"]:
        """Returns log-probabilities."""
        query = upcast(self.query(x))[..., None, :]
        scores = (query * self.scripts[jnp.maximum(candidates.scripts, 0)]).sum(axis=-1)
        scores += candidates.known * (1 + query @ self.known[...])
        return jax.nn.log_softmax(jnp.where(candidates.scripts == NO_CANDIDATE, _MASKED, scores))
