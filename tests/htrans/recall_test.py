"""Facts are stated at a document's start, and asked for far beyond the reach of the windows."""

import dataclasses
import os

import jax
import jax.numpy as jnp
import optax
import pytest

from longloom.htrans import memory
from longloom.htrans.config import ModelConfig
from longloom.htrans.model import abstract_model
from tests.htrans.small import read

os.environ["XLA_FLAGS"] = ""  # This test does spend its time computing.
KEYS, VALUES, WINDOW, LENGTH = 4, 8, 8, 32
ASK, FACT = 1 + VALUES, 1 + VALUES + KEYS
SLIDING = ModelConfig(
    vocab_size=FACT + KEYS * VALUES,
    width=64,
    ff_width=64,
    layers=1,
    heads=1,
    head_size=64,
    segment=WINDOW,
    window=WINDOW,
    attention_scale=4.0,
    tied_output=False,
    unrolled_windows=0,
    memory_size=LENGTH,
    neighbors=8,
    states=4,
)
MEMORIZING = dataclasses.replace(SLIDING, memory_layers=(0,))
RECURRENT = dataclasses.replace(SLIDING, recurrent_layers=(0,), segment=LENGTH)


def documents(key, rows, facts):
    """A token for each (key, value), a question for each key, filler, and the questions again.

    Answers are labels only. The early questions shape the keys, which get no gradient in memory.
    """
    values, order, asked = jax.random.split(key, 3)
    values, keys = jax.random.randint(values, (rows, facts), 0, VALUES), jnp.arange(facts)
    stated = jax.random.permutation(order, FACT + keys * VALUES + values, axis=1, independent=True)
    asked = jax.random.permutation(asked, jnp.tile(keys, (rows, 1)), axis=1, independent=True)
    ids = jnp.hstack([stated, ASK + asked, jnp.zeros((rows, LENGTH - 3 * facts), int), ASK + asked])
    return ids, 1 + jnp.take_along_axis(values, asked, axis=1)


def trained(config, facts):
    model, optimizer = abstract_model(config), optax.adam(0.01)

    def loss(parameters, key):
        ids, answers = documents(key, 32, facts)
        logits = read(model.bind(parameters), ids)[0]
        asked = jnp.hstack([logits[:, facts : 2 * facts], logits[:, -facts:]])
        return optax.softmax_cross_entropy_with_integer_labels(asked, jnp.tile(answers, 2)).mean()

    def step(state, key):
        updates, moments = optimizer.update(jax.grad(loss)(state[0], key), state[1])
        return (optax.apply_updates(state[0], updates), moments), None

    parameters, keys = model.initialize(0), jax.random.split(jax.random.key(1), 400)
    return jax.lax.scan(step, (parameters, optimizer.init(parameters)), keys)[0][0]


def accuracy(parameters, config, facts, forget=lambda layer, carried: carried):
    """Reads window by window. Before the last two, `forget` may tamper with what is carried."""
    model = abstract_model(dataclasses.replace(config, segment=WINDOW)).bind(parameters)
    ids, answers = documents(jax.random.key(2), 512, facts)
    context = read(model, ids[:, : 2 * WINDOW])[1]
    context = context._replace(layers=[forget(model.layers[0], context.layers[0])])
    logits = read(model, ids[:, 2 * WINDOW :], context, False)[0]
    return float((logits[:, -facts:].argmax(axis=-1) == answers).mean())


def chance():
    return pytest.approx(1 / VALUES, abs=0.05)


def test_the_sliding_window_stays_at_chance():
    assert accuracy(trained(SLIDING, KEYS), SLIDING, KEYS) == chance()


def test_memory_recalls_pairs_until_it_is_cleared():
    def cleared(layer, carried):
        return carried._replace(ring=memory.cleared(carried.ring, True))

    parameters = trained(MEMORIZING, KEYS)
    assert accuracy(parameters, MEMORIZING, KEYS) > 0.9
    assert accuracy(parameters, MEMORIZING, KEYS, cleared) == chance()


def test_recurrence_carries_a_symbol_until_its_state_is_reset():
    def reset(layer, carried):
        return carried._replace(state=0 * carried.state + layer.recurrence.initial[...])

    parameters = trained(RECURRENT, 1)
    assert accuracy(parameters, RECURRENT, 1) > 0.9
    assert accuracy(parameters, RECURRENT, 1, reset) == chance()
