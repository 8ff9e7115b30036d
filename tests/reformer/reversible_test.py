"""The custom backward pass against plain autodiff, in float64."""

import jax
import numpy as np
import pytest

from longloom.reformer import reversible
from tests.reformer.small import build, tokens, training_noise
from tests.support.weights import largest_difference

jax.config.update("jax_enable_x64", True)
DROPOUT = {"dropout": 0.2, "local_dropout": 0.2, "lsh_dropout": 0.2}


def loss_and_gradients(length, **changes):
    ids = tokens(length)
    real = (np.arange(length) >= np.array([[0], [3]])) & (
        np.arange(length) < [[length], [length - 2]]
    )

    def loss(model):
        return model.token_losses(ids, real, model.draw(training_noise())).sum(where=real)

    return jax.tree.leaves(jax.jit(jax.value_and_grad(loss))(build(dtype="float64", **changes)))


@pytest.mark.parametrize(
    ("length", "changes"),
    [
        (32, {"layers": 4}),
        (27, {"lsh_mode": "trax", "local_shared_qk": True, "positions": "learned"}),
        (30, {"lsh_shift": True, "matches": (1, 2), "match_depth": 2}),
        (7, {"lsh_rounds": 1, "lsh_chunk": 8, "local_chunk": 16, "positions": "rotary"}),
    ],
)
def test_the_blocked_reversible_gradient_equals_plain_autodiff(length, changes):
    custom = loss_and_gradients(length, **DROPOUT, **changes)
    plain = loss_and_gradients(length, **DROPOUT, **changes, stored_tokens=1000)
    assert largest_difference(custom, plain) < 1e-8
    assert all(np.abs(leaf).max() > 1e-6 for leaf in custom)


def test_the_inverse_recovers_the_input_only_with_the_stored_buckets():
    model = build(dtype="float64", **DROPOUT)
    x, real = np.random.default_rng(0).normal(size=(2, 32, 8)), np.ones((2, 32, 1), bool)
    layers, draws = model.sublayers, model.draw(training_noise()).sublayers
    streams, replays = jax.jit(reversible.forward)(layers, x, real, draws)
    backward = jax.jit(
        lambda kept: reversible.backward(layers, streams, streams, real, draws, kept)
    )

    first, grads, _ = backward(replays)
    wrong, wrong_grads, _ = backward(jax.tree.map(lambda buckets: buckets[:, :, ::-1], replays))

    assert largest_difference(tuple(first), (x, x)) < 1e-10
    assert largest_difference(tuple(wrong), (x, x)) > 1e-2
    assert largest_difference(grads, wrong_grads) > 1e-2


def test_dropout_changes_training():
    def loss(**changes):
        model, ids = build(dtype="float64", stored_tokens=99, **changes), tokens(16)
        return jax.jit(lambda m: m.token_losses(ids, ids > 0, m.draw(training_noise())).sum())(
            model
        )

    assert len({float(loss()), *(float(loss(**{name: 0.2})) for name in DROPOUT)}) == 4


def test_chunked_feed_forward_equals_the_whole():
    layer = build(dtype="float64", block_tokens=10, dropout=0.2).layers[0].feed_forward
    x, cotangent = np.random.default_rng(0).normal(size=(2, 2, 23, 8))
    real, draws, zero = np.ones((2, 23, 1), bool), layer.draw(training_noise()), np.zeros_like(x)
    whole, pull = jax.vjp(lambda layer, x: layer(x, real, draws), layer, x)

    total, _ = layer.add(reversible.Pair(zero, x), real, draws)
    streams, grads = reversible.Pair(total, x), reversible.Pair(cotangent, zero)
    _, dx, dlayer = layer.undo(streams, grads, real, draws, None)

    assert largest_difference((total, dlayer, dx), (whole, *pull(cotangent))) < 1e-10
