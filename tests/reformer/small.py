"""Small models for tests."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from longloom.common.noise import Noise
from longloom.common.parameters import Blueprint
from longloom.reformer.config import ModelConfig
from longloom.reformer.model import Reformer

SMALL = ModelConfig(
    vocab_size=20,
    width=8,
    ff_width=12,
    layers=2,
    key_size=4,
    value_size=6,
    axial_shape=(8, 16),
    axial_widths=(2, 6),
    local_chunk=4,
    lsh_chunk=4,
    lsh_buckets=(4,),
    lsh_rounds=2,
    block_tokens=16,
)


def build(kind=Reformer, dtype="float32", **changes):
    """Returns a model or a sublayer. No weight is 0 or 1, so none can hide a mistake."""
    config, draws = dataclasses.replace(SMALL, **changes), np.random.default_rng(0)
    blueprint = Blueprint(lambda rngs: kind(config, dtype, rngs))
    weights = {name: draws.normal(0, 0.5, s.shape) for name, s in blueprint.shapes.items()}
    return blueprint.bind({name: jnp.asarray(w, dtype) for name, w in weights.items()})


def tokens(length, rows=2, seed=0):
    return np.random.default_rng(seed).integers(2, SMALL.vocab_size, (rows, length), np.int32)


def training_noise(rows=2):
    return Noise(jax.random.key(1), jnp.arange(rows), training=True)


@jax.jit
def logits(model, ids):
    return model.logits(ids, ids > 0, model.draw(Noise.fixed(len(ids))))


def largest_difference(a, b):
    return max(jax.tree.leaves(jax.tree.map(lambda x, y: np.abs(x - np.asarray(y)).max(), a, b)))
