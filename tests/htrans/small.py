"""Small models for tests."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from longloom.common.nn.rngs import RowRngs
from longloom.htrans.config import ModelConfig
from longloom.htrans.model import abstract_model
from tests.support.weights import with_random_weights

WINDOW = 4
SMALL = ModelConfig(
    vocab_size=20,
    width=8,
    ff_width=12,
    layers=2,
    heads=2,
    head_size=6,
    segment=WINDOW,
    window=WINDOW,
    memory_size=16,
    neighbors=4,
    states=3,
)
EVERYTHING = {
    "memory_layers": (-1,),
    "recurrent_layers": (-1,),
    "ngrams": 4,
    "ngram_rows": 11,
    "feedback": True,
    "stack_window": WINDOW,
    "segment": 2 * WINDOW,
    "unrolled_windows": 0,
}


def build(dtype="float32", **changes):
    return with_random_weights(abstract_model(dataclasses.replace(SMALL, **changes), dtype), dtype)


def tokens(length, rows=2, seed=0):
    return np.random.default_rng(seed).integers(2, SMALL.vocab_size, (rows, length), np.int32)


@jax.jit
def read(model, ids, context=None, start=None):
    """Reads rows a segment at a time. Returns the logits and the last context."""
    rows, fresh = len(ids), model.empty_context(len(ids))
    segments = ids.reshape(rows, -1, model.config.segment).swapaxes(0, 1)
    starts = jnp.zeros(segments.shape[:2], bool).at[0].set(True if start is None else start)

    def one(context, inputs):
        return model(*inputs, context, RowRngs.fixed(rows))[::-1]

    context, logits = jax.lax.scan(one, context or fresh, (segments, starts))
    return logits.swapaxes(0, 1).reshape(*ids.shape, -1), context
