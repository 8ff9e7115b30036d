"""The paper's duplication task, small: rows are `0 w 0 w`, and only LSH reaches the first w."""

import dataclasses
import os

import jax
import jax.numpy as jnp
import numpy as np
import optax

from longloom.common.nn.rngs import RowRngs
from longloom.reformer.config import ModelConfig
from longloom.reformer.model import abstract_model

os.environ["XLA_FLAGS"] = ""  # This test does spend its time computing.
HALF, SYMBOLS, ROWS = 32, 32, 16
CONFIG = ModelConfig(
    vocab_size=SYMBOLS,
    width=64,
    ff_width=64,
    layers=1,
    attention=("lsh",),
    heads=2,
    key_size=32,
    value_size=32,
    axial_shape=(2 * HALF,),
    axial_widths=(64,),
    local_chunk=8,
    lsh_chunk=8,
    lsh_buckets=(8,),
    lsh_rounds=4,
    stored_tokens=10**6,
)


def rows(key, count):
    half = jax.random.randint(key, (count, HALF), 1, SYMBOLS).at[:, 0].set(0)
    return jnp.tile(half, 2), np.ones((count, 2 * HALF), bool)


def trained(config, steps=800):
    model = abstract_model(config)
    rate = optax.linear_schedule(0, 0.005, 50)
    optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adam(rate, 0.9, 0.99))

    def loss(parameters, key):
        network, rngs = model.bind(parameters), RowRngs(key, jnp.arange(ROWS), training=True)
        return network.token_losses(*rows(key, ROWS), network.draw(rngs))[:, HALF + 1 :].mean()

    def step(state, key):
        updates, moments = optimizer.update(jax.grad(loss)(state[0], key), state[1])
        return (optax.apply_updates(state[0], updates), moments), None

    parameters, keys = model.initialize(0), jax.random.split(jax.random.key(1), steps)
    return jax.lax.scan(step, (parameters, optimizer.init(parameters)), keys)[0][0]


def accuracies(parameters, config):
    """Returns the accuracy on the first w and on the second."""
    ids, real = rows(jax.random.key(2), 256)
    rngs = RowRngs(jax.random.key(3), jnp.arange(256), training=False)
    logits = jax.jit(lambda m: m.logits(ids, real, m.draw(rngs)))(
        abstract_model(config).bind(parameters)
    )
    right = np.asarray(logits.argmax(axis=-1) == ids)
    return right[:, 1:HALF].mean(), right[:, HALF + 1 :].mean()


def test_lsh_learns_to_copy_and_more_rounds_help():
    parameters = trained(CONFIG)
    configs = [dataclasses.replace(CONFIG, lsh_rounds=rounds) for rounds in (1, 2, 4, 8)]
    first, second = np.transpose([accuracies(parameters, config) for config in configs])
    assert second[-1] > 0.95
    assert (np.diff(second) >= 0).all(), second
    assert first.max() < 1.5 / (SYMBOLS - 1)


def test_local_attention_stays_at_chance():
    config = dataclasses.replace(CONFIG, attention=("local",))
    assert max(accuracies(trained(config), config)) < 1.5 / (SYMBOLS - 1)
