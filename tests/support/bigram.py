"""The smallest language model, so that shared code is tested without any model folder."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from longloom.common.hardware import Hardware
from longloom.common.language.network import LanguageModel
from longloom.common.nn.parameters import AbstractModel
from longloom.tokenize.load import load_tokenizer

VOCAB = 260  # More rows than the tokenizer has ids.


class Bigram(nnx.Module):
    def __init__(self, rngs):
        logits = jax.random.normal(rngs.params(), (VOCAB, VOCAB))
        self.table = nnx.Param(logits, axes=("vocab", "vocab"))

    def score(self, tokens, real):
        logits = self.table[...][jnp.pad(tokens[:, :-1], ((0, 0), (1, 0)))]
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens)

    def empty_cache(self, batch, capacity):
        return ()

    def decode(self, previous, cache):
        return self.table[...][previous], cache


def bigram_model(table=None, **fields):
    table = np.random.default_rng(0).normal(size=(VOCAB, VOCAB)) if table is None else table
    abstract_model = AbstractModel(Bigram)
    model = LanguageModel(
        abstract_model=abstract_model,
        network=abstract_model.bind,
        parameters={"table": np.float32(table)},
        tokenizer=load_tokenizer(),
        mesh=Hardware().build_mesh(0),
        step=0,
        trained_length=64,
        position_limit=1000,
    )
    return dataclasses.replace(model, **fields)
