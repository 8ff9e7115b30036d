"""The switch layer against one that computes every expert for every token."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from longloom.common.nn.rngs import RowRngs
from longloom.common.nn.tiling import tracing_for
from tests.spout_lm.small import build, training_noise

X = np.float32(np.random.default_rng(1).normal(size=(3, 64, 16)))
REAL = np.ones((3, 64), bool)


def switch(zero_router=False, **changes):
    layer = build(**changes).layers[0].ff
    layer.up[...], layer.down[...] = layer.up[...] / 4, layer.down[...] / 11
    layer.router.kernel[...] *= not zero_router
    return layer


def run(layer, x=X, real=REAL, seed=None):
    def call(layer, x):
        return layer(
            x, real, RowRngs.fixed(len(x)) if seed is None else training_noise(len(x), seed)
        )

    return jax.jit(call)(layer, x)


def bypass(layer, x=X):
    return jnp.tanh(x @ layer.bypass.kernel[...])


def dense(layer, x):
    probs = jax.nn.softmax(x @ layer.router.kernel[...])
    every = jax.nn.relu(jnp.einsum("btw,ewh->bteh", x, layer.up[...]))
    every = jnp.einsum("bteh,ehw->btew", every, layer.down[...])
    gates = jnp.where(probs == probs.max(axis=-1, keepdims=True), probs, 0)
    return (gates[..., None] * every).sum(axis=2) + bypass(layer, x)


def served(layer, output, x=X):
    return np.abs(output - bypass(layer, x)).max(axis=-1) > 1e-5


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("shape", [(3, 64), (1, 1), (2, 3)])
def test_evaluation_drops_nothing_and_ignores_jitter(shape, platform):
    layer, x = switch(jitter=0.9, capacity_factor=0.1), X[: shape[0], : shape[1]]
    with tracing_for(platform):
        output, routing = run(layer, x, np.ones(shape, bool))
    np.testing.assert_allclose(output, dense(layer, x), atol=1e-5)
    assert routing.dropped == 0


def test_training_with_room_for_all_has_the_dense_gradients():
    layer = switch(jitter=0.0, capacity_factor=4.0)
    ours = jax.grad(lambda *a: jnp.sin(run(*a, seed=0)[0]).sum(), (0, 1))(layer, X)
    theirs = jax.grad(lambda *a: jnp.sin(dense(*a)).sum(), (0, 1))(layer, X)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), ours, theirs)


def test_tokens_over_capacity_get_the_bypass_alone():
    layer = switch(zero_router=True)
    output, routing = run(layer, seed=0)
    np.testing.assert_array_equal(served(layer, output), [np.arange(64) < 20] * 3)
    np.testing.assert_allclose(routing.balance, 1, rtol=1e-6)
    assert (routing.load.tolist(), routing.dropped) == ([192, 0, 0, 0], 3 * 44)
    assert served(layer, run(layer)[0]).all()


def test_padding_takes_no_capacity():
    layer, real = switch(zero_router=True), REAL & (np.arange(64) % 2 == 1)
    output, routing = run(layer, real=real, seed=0)
    np.testing.assert_array_equal(served(layer, output), real & (np.arange(64) < 40))
    assert routing.load.sum() == real.sum()


def test_a_row_does_not_depend_on_its_neighbours():
    layer = switch(capacity_factor=0.8)
    (whole, routing), (other, _) = (run(layer, x, seed=0) for x in (X, X * [[[-1]], [[3]], [[1]]]))
    assert routing.dropped > 0
    np.testing.assert_allclose(whole[2], other[2], atol=1e-6)


def test_jitter_moves_the_router_and_never_reaches_the_experts():
    layer = switch(jitter=0.5, capacity_factor=4.0)
    assert not np.allclose(run(layer, seed=0)[0], run(layer, seed=1)[0], atol=1e-2)
    layer.router.kernel[...] *= 0
    np.testing.assert_allclose(run(layer, seed=0)[0], run(layer)[0], atol=1e-5)


def test_the_balance_is_the_papers():
    layer = switch(jitter=0.0, capacity_factor=0.5)
    probs = np.asarray(jax.nn.softmax(X @ layer.router.kernel[...]))
    shares = np.eye(4)[probs.argmax(axis=-1)].mean(axis=1)
    expected = 4 * (shares * probs.mean(axis=1)).sum(axis=1)
    np.testing.assert_allclose(run(layer, seed=0)[1].balance, expected, rtol=1e-5)
