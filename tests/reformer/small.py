"""Small models for tests."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from longloom.common.nn.parameters import AbstractModel
from longloom.common.nn.rngs import RowRngs
from longloom.reformer.config import ModelConfig
from longloom.reformer.model import Reformer
from longloom.reformer.reversible import forward
from tests.support.weights import with_random_weights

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
    """Returns a model or a sublayer."""
    config = dataclasses.replace(SMALL, **changes)
    return with_random_weights(AbstractModel(lambda rngs: kind(config, dtype, rngs)), dtype)


def tokens(length, rows=2, seed=0):
    return np.random.default_rng(seed).integers(2, SMALL.vocab_size, (rows, length), np.int32)


def training_noise(rows=2):
    return RowRngs(jax.random.key(1), jnp.arange(rows), training=True)


@jax.jit
def logits(model, ids):
    return model.logits(ids, ids > 0, model.draw(RowRngs.fixed(len(ids))))


def with_rotations(model, ids, rotations):
    """Returns the logits and each LSH layer's buckets, under a peer's hash matrices.

    The buckets are in the peers' form: rounds end to end, each with ids of its own.
    """
    config, given = model.config, iter(rotations)
    draws = model.draw(RowRngs.fixed(len(ids)))
    for i in np.flatnonzero(np.array(config.kinds) == "lsh"):
        own = draws.sublayers[2 * i]
        draws.sublayers[2 * i] = own._replace(
            rotations=jnp.broadcast_to(next(given), own.rotations.shape)
        )
    real = np.ones(ids.shape, bool)
    inputs = np.pad(ids[:, :-1], ((0, 0), (1, 0)))
    x = model._embed(inputs, np.arange(ids.shape[1]), draws, None)[0]
    replays = jax.jit(forward)(model.sublayers, x, real[..., None], draws.sublayers)[1]
    offsets = config.bucket_count * np.arange(config.lsh_rounds)
    buckets = [(b + offsets).mT.reshape(*b.shape[:2], -1) for b in replays if b is not None]
    assert all(np.mean(b == b[..., :1]) < 0.5 / config.lsh_rounds for b in buckets), "one bucket"
    return jax.jit(Reformer.logits)(model, ids, real, draws), np.stack(buckets)
