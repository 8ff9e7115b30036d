"""The sizes, the mask, the spout and the loss."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from longloom.common.nn.rngs import RowRngs
from longloom.spout_lm import loss, spout
from longloom.spout_lm.config import ModelConfig
from longloom.spout_lm.model import abstract_model
from longloom.spout_lm.presets import preset
from tests.spout_lm.small import SMALL, build, logits_of, training_noise

IDS = np.arange(10, 22)


@pytest.mark.parametrize(("ext_layers", "count"), [(0, 2_779_000_992), (14, 2_960_271_520)])
def test_the_shipped_sizes(ext_layers, count):
    assert abstract_model(preset("gptsan", {"model.ext_layers": ext_layers}).model).size == count


@pytest.mark.parametrize(
    ("vector", "released", "both_ways"),
    [(None, False, 5), (1, False, 5), (None, True, 5), (1, True, 4)],
)
def test_only_prefix_tokens_reach_earlier_positions(vector, released, both_ways):
    network = build(spout="uniform", released_prefix=released)
    vector = vector and np.ones(6)
    before = logits_of(network, IDS, 5, vector)
    for k in range(1, len(IDS)):
        after = logits_of(network, np.where(np.arange(12) == k, 99, IDS), 5, vector)
        changed = np.abs(after - before).max(axis=1) > 1e-6
        assert changed.argmax() == (0 if k < both_ways else k)


@pytest.mark.parametrize("released", [False, True])
def test_the_last_position_has_its_own_row_unless_released(released):
    network, vector = build(spout="uniform", context=12, released_positions=released), np.ones(6)
    before = logits_of(network, IDS, 0, vector)
    network.positions[...] = network.positions[...].at[-1].add(1)
    changed = np.abs(logits_of(network, IDS, 0, vector) - before).max(axis=1) > 1e-6
    assert changed.sum() == (2 if released else 1)


@pytest.mark.parametrize("scaled", [False, True])
def test_a_fresh_spout_is_alive(scaled):
    plan = abstract_model(
        dataclasses.replace(SMALL, spout="onehot", spout_size=128, scaled_init=scaled)
    )
    network = plan.bind(plan.initialize(0))
    first, second = (logits_of(network, IDS, 0, vector) for vector in np.eye(128)[:2])
    assert np.abs(first - second).max() > 0.05 * first.std()


@pytest.mark.parametrize(
    ("mode", "fixed"),
    [("onehot", [0, 0, 0, 0, 1, 0, 0]), ("half_onehot", [0, 0, 1]), ("uniform", [])],
)
def test_the_spout_modes(mode, fixed):
    config = ModelConfig(spout=mode, spout_size=7)
    rows = np.stack([spout.fixed_part(config, 11)] * 2)
    vectors = np.concatenate([spout.with_noise(config, rows, training_noise(2, s)) for s in (0, 1)])
    np.testing.assert_array_equal(vectors[:, : len(fixed)], [fixed] * 4)
    fresh = vectors[:, len(fixed) :]
    assert len(np.unique(fresh)) == 4 * (7 - len(fixed))
    assert ((fresh >= 0) & (fresh < 1)).all()
    assert spout.with_noise(ModelConfig(), rows, RowRngs.fixed(2)) is None


@pytest.mark.parametrize("labelled", [0.0, 0.4, 0.7, 1.0])
def test_the_blocked_loss_and_its_gradients_are_the_plain_ones(labelled):
    draws = np.random.default_rng(0)
    weights = [jnp.float32(draws.normal(size=shape)) for shape in [(700, 8), (50, 8), 50]]
    labels = np.where(draws.random(700) < labelled, draws.integers(50, size=700), -1)

    def plain(features, words, bias, z_loss=0.01):
        logits = features @ words.T + bias
        nats = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        return jnp.where(labels >= 0, nats + z_loss * jax.nn.logsumexp(logits, axis=1) ** 2, 0)

    ours = jax.value_and_grad(lambda w: 3 * loss.summed_loss(*w, labels, 0.01))(weights)
    theirs = jax.value_and_grad(lambda w: 3 * plain(*w).sum())(weights)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), ours, theirs)
    np.testing.assert_allclose(loss.token_losses(*weights, labels), plain(*weights, 0), atol=1e-5)


def test_bfloat16_reaches_the_vocabularys_products_and_changes_little():
    draws = np.random.default_rng(0)
    x, labels = jnp.float32(draws.normal(size=(64, 32))), jnp.arange(64)
    config = preset("tiny", {"model.vocab_size": 258}).model
    parameters = abstract_model(config).initialize(0)

    def summed(parameters, dtype):
        model = abstract_model(config, dtype).bind(parameters)
        features = model.features(x)
        return loss.summed_loss(features, model.words[...], model.output_bias[...], labels, 0.0)

    step = jax.jit(jax.value_and_grad(summed), static_argnums=1)
    lines = step.lower(parameters, "bfloat16").as_text().splitlines()
    products = [line for line in lines if "dot_general" in line and "258" in line]
    matrices = [line for line in products if not line.endswith("tensor<258xf32>")]
    assert len(matrices) == 3
    assert all(line.count("xbf16>") == 2 for line in matrices)
    (narrow, narrow_grads), (wide, wide_grads) = (
        step(parameters, x) for x in ("bfloat16", "float32")
    )
    assert float(narrow) == pytest.approx(float(wide), rel=1e-3)
    for name in ("words", "output_bias", "head.kernel"):
        error = np.linalg.norm(narrow_grads[name] - wide_grads[name])
        assert error < 0.02 * np.linalg.norm(wide_grads[name])
