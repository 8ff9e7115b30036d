"""The sliding window against one dense softmax in NumPy."""

import jax
import numpy as np
import pytest

from longloom.common.nn.distances import t5_buckets
from longloom.common.nn.rngs import RowRngs
from tests.htrans.small import WINDOW, build, read, tokens
from tests.support.weights import largest_difference

T5_STARTS = [*range(17), 19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113]


def test_t5_buckets():
    distances = np.arange(600)
    expected = np.searchsorted(T5_STARTS, distances, side="right") - 1
    np.testing.assert_array_equal(t5_buckets(distances, 32), expected)


def dense_layer(layer, x, window, meliad):
    def heads(projection, unit):
        rows = np.float64(projection(layer.norm(x))[0]).reshape(x.shape[1], 2, -1).swapaxes(0, 1)
        return rows / np.sqrt((rows**2).sum(-1, keepdims=True) + 1e-6) if unit else rows

    in_front = ((0, 0), (window, 0), (0, 0))
    keys = np.pad(heads(layer.pairs.key, True), in_front)
    values = np.pad(heads(layer.pairs.value, False), in_front)
    i, j = np.arange(x.shape[1])[:, None], np.arange(-window, x.shape[1])
    buckets = np.searchsorted(T5_STARTS, np.maximum(i - j, 0), side="right") - 1
    bias = np.asarray(layer.distance.weights[...]).T[:, buckets]
    scale = np.asarray(layer.queries.scale[...])[:, None, None]
    weights = np.exp(scale * (heads(layer.queries.project, True) @ keys.mT + bias))
    weights *= (i - j <= window) & ((j < i) if meliad else (j <= i) & (j >= 0))
    mixed = (weights / weights.sum(-1, keepdims=True)) @ values
    x = x + layer.out(np.float32(mixed.swapaxes(0, 1).reshape(1, x.shape[1], -1)))
    return x + layer.mlp(layer.mlp_norm(x))


@pytest.mark.parametrize("meliad", [False, True])
@pytest.mark.parametrize("window", [6, 128])  # The wide one is computed in blocks of 32 queries.
def test_a_layer_is_a_banded_softmax(window, meliad):
    quirks = ("unmasked_empty", "no_self") if meliad else ()
    layer = build(window=window, segment=2 * window, quirks=quirks).layers[0]
    x = np.float32(np.random.default_rng(0).normal(size=(1, 2 * window, 8)))
    past_visible = None if meliad else np.array([False])
    ours = jax.jit(lambda x: layer(x, layer.empty(1), past_visible, None, RowRngs.fixed(1))[0])(x)
    np.testing.assert_allclose(ours, dense_layer(layer, x, window, meliad), atol=1e-5)
    assert np.abs(ours - dense_layer(layer, x, window, not meliad)).max() > 0.01


def test_the_loops_own_backward_pass_equals_autodiff(monkeypatch):
    monkeypatch.setattr("longloom.htrans.sliding._MOST_SCORES", 1)  # One head at a time.

    def gradients(unrolled):
        sizes = {"window": 64, "segment": 128, "attention_dropout": 0.3}
        layer = build("float64", **sizes, unrolled_windows=unrolled).layers[0]
        x = np.random.default_rng(0).normal(size=(2, 128, 8))
        rngs, visible = RowRngs(jax.random.key(0), np.arange(2), True), np.array([False, True])

        def loss(layer, x):
            past = layer(x, layer.empty(2), None, None, rngs)[1]
            return (layer(x, past, visible, None, rngs)[0] ** 2).sum()

        return jax.tree.leaves(jax.jit(jax.grad(loss, argnums=(0, 1)))(layer, x))

    with jax.enable_x64(True):
        assert largest_difference(gradients(0), gradients(-1)) < 1e-9


def test_a_token_reaches_one_window_further_with_each_layer():
    model, ids = build(layers=3), tokens(6 * WINDOW)
    other = ids.copy()
    other[:, 2] = 1
    changed = np.abs(read(model, ids)[0] - read(model, other)[0]).max(axis=(0, 2)) > 0
    assert np.flatnonzero(changed).tolist() == list(range(2, 2 + 3 * WINDOW + 1))
