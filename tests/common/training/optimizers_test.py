"""Schedules and optimizers, against their formulas written out in NumPy."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest

from longloom.common.base.errors import UserError
from longloom.common.training.optimizers import OPTIMIZERS, OptimizerConfig, build_optimizer
from longloom.common.training.schedules import ScheduleConfig

AXES = {"matrix": ("embed", "mlp"), "table": ("vocab", "embed"), "bias": ("mlp",)}
SHAPES = {"matrix": (8, 8), "table": (5, 8), "bias": (8,)}


def tree(seed):
    draws = np.random.default_rng(seed)
    return {name: np.float32(draws.normal(size=shape)) for name, shape in SHAPES.items()}


def updates(grads, rate=0.1, **fields):
    optimizer = build_optimizer(OptimizerConfig(**fields), AXES, rate)
    state = optimizer.init(tree(0))
    for grad in grads:
        update, state = optimizer.update(grad, state, tree(0))
    return update


@pytest.mark.parametrize(
    ("factors", "step", "progress", "expected"),
    [
        ("constant * linear_warmup", 5, 0, 1.0),
        ("rsqrt_decay", 5, 0, 10**-0.5),
        ("rsqrt_normalized_decay", 40, 0, 0.5),
        ("decay_every", 250, 0, 0.25),
        ("cosine_decay", 60, 0, 0.5),
        ("cosine_decay", 110, 0, 1.0),
        ("linear_decay", 99, 0.65, 0.5),
        ("cosine_to_zero", 99, 1.0, 0.0),
    ],
)
def test_factors(factors, step, progress, expected):
    periods = {"warmup_steps": 10, "steps_per_decay": 100, "steps_per_cycle": 100}
    schedule = ScheduleConfig(factors=factors, constant=2.0, **periods)
    assert schedule.rate(step, progress) == pytest.approx(expected)


def test_learning_rate_is_the_peak():
    schedule = ScheduleConfig(factors="constant*linear_warmup*rsqrt_decay", learning_rate=0.3)
    assert max(schedule.rate(step, 0) for step in range(1000)) == pytest.approx(0.3)


def test_an_unknown_factor_is_an_error():
    with pytest.raises(UserError, match="linear_warmup"):
        ScheduleConfig(factors="constant * linear_warmpu")


def test_adam_is_bias_corrected_and_decays_in_both_ways():
    a, b, weights = tree(1), tree(2), tree(0)
    got = updates([a, b], b1=0.9, b2=0.5, weight_decay=0.2, shrink=0.01)
    for name in SHAPES:
        mean = (0.09 * a[name] + 0.1 * b[name]) / (1 - 0.9**2)
        square = (0.25 * a[name] ** 2 + 0.5 * b[name] ** 2) / (1 - 0.5**2)
        decay = 0.01 + 0.1 * 0.2 * (name == "matrix")
        expected = -0.1 * mean / np.sqrt(square) - decay * weights[name]
        np.testing.assert_allclose(got[name], expected, atol=1e-5)


def test_adafactor_factors_large_matrices_and_scales_by_the_weights():
    draws = np.random.default_rng(0)
    weights, *grads = np.float32(draws.normal(size=(4, 128, 130)) * draws.uniform(size=130))
    config = OptimizerConfig(name="adafactor")
    optimizer = build_optimizer(config, {"w": ("embed", "mlp")}, 0.1)
    state, rows, columns, momentum = optimizer.init({"w": weights}), 0, 0, 0
    for step, grad in enumerate(grads):
        got, state = optimizer.update({"w": grad}, state, {"w": weights})
        decay = 1 - (step + 1) ** -0.8
        rows = decay * rows + (1 - decay) * (grad**2).mean(axis=1)
        columns = decay * columns + (1 - decay) * (grad**2).mean(axis=0)
        update = grad / np.sqrt(np.outer(rows, columns) / rows.mean())
        update *= 0.1 * np.sqrt((weights**2).mean()) / max(1, np.sqrt((update**2).mean()))
        momentum = 0.9 * momentum + 0.1 * update
        np.testing.assert_allclose(got["w"], -momentum, atol=1e-6)


def test_clipping_scales_the_whole_gradient():
    got = updates([tree(1)], name="sgd", momentum=0.0, clip_norm=2.0)
    assert optax.tree.norm(got) == pytest.approx(0.2)


def test_muon_orthogonalizes_hidden_matrices_only():
    got = updates([tree(1)], name="muon", table_rate=5.0, other_rate=0.5)
    singular = np.linalg.svd(got["matrix"] / 0.1, compute_uv=False)
    assert singular.min() > 0.6 and singular.max() < 1.3
    np.testing.assert_allclose(got["table"], -0.5 * np.sign(tree(1)["table"]), rtol=1e-3)
    np.testing.assert_allclose(got["bias"], -0.05 * np.sign(tree(1)["bias"]), rtol=1e-3)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer_descends_in_proportion_to_the_rate(name):
    grads = tree(1)
    small, large = (updates([grads], rate, name=name) for rate in (0.1, 0.2))
    for key in SHAPES:
        assert (small[key] * grads[key]).sum() < 0
        np.testing.assert_allclose(large[key], 2 * small[key], rtol=1e-4)


def test_adam_has_tensorflows_form():
    config = OptimizerConfig(name="adam", b2=0.99, epsilon=0.1)
    optimizer, weights = build_optimizer(config, {"w": ("embed",)}, 0.5), {"w": np.zeros(1, "f")}
    state, first, second = optimizer.init(weights), 0.0, 0.0
    for t, grad in enumerate([0.3, -1.0, 2.0], start=1):
        updates, state = optimizer.update({"w": np.float32([grad])}, state, weights)
        first, second = 0.9 * first + 0.1 * grad, 0.99 * second + 0.01 * grad**2
        expected = 0.5 * (1 - 0.99**t) ** 0.5 / (1 - 0.9**t) * first / (second**0.5 + 0.1)
        np.testing.assert_allclose(updates["w"], -expected, rtol=1e-4)


def test_gptsans_adam_corrects_no_bias_and_spares_some_weights():
    config = OptimizerConfig(
        name="uncorrected_adam", b2=0.999, epsilon=1e-8, weight_decay=0.01, decay_all=True
    )
    weights = {"gain": jnp.full(2, 50.0), "bias": jnp.full(2, 50.0)}
    optimizer = build_optimizer(config, dict.fromkeys(weights, ("embed",)), 0.1, {"bias"})
    updates, _ = optimizer.update(weights, optimizer.init(weights), weights)
    np.testing.assert_allclose(updates["bias"], -0.3162, rtol=1e-3)
    np.testing.assert_allclose(updates["gain"], -0.3162 - 0.05, rtol=1e-3)


def test_gptsans_rate_is_flat_until_it_meets_the_inverse_root():
    factors = "constant * linear_warmup * rsqrt_ceiling"
    schedule = ScheduleConfig(factors=factors, learning_rate=0.01, warmup_steps=2000)
    rates = [schedule.rate(step, 0) for step in (0, 500, 2000, 10_000, 40_000)]
    assert rates == pytest.approx([0, 0.0025, 0.01, 0.01, 0.005])
