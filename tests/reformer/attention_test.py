"""Chunked attention against dense masks that are built by loops, in float64."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from longloom.common.nn.rngs import RowRngs
from longloom.reformer.local import LocalAttention
from longloom.reformer.lsh import LSHAttention
from tests.reformer.small import build
from tests.support.weights import largest_difference

jax.config.update("jax_enable_x64", True)
CHUNK, KEY = 4, 4


def dense(queries, keys, values, visible):
    """One softmax over the visible keys. A query that sees none takes its own value."""
    visible = visible | (np.eye(visible.shape[-1], dtype=bool) & ~visible.any(-1, keepdims=True))
    return jax.nn.softmax(queries @ keys.mT / np.sqrt(KEY), where=visible) @ values


def shared_dense(vectors, visible):
    queries, values = vectors[..., :KEY], vectors[..., KEY:]
    keys = queries / jnp.sqrt(jnp.mean(queries**2, axis=-1, keepdims=True) + 1e-6)
    return dense(queries, keys, values, visible)


def latest_mates(buckets):
    length = buckets.shape[2]
    visible = np.zeros((*buckets.shape[:2], length, length), bool)
    for row, head, i, r in itertools.product(*map(range, buckets.shape)):
        mates = [j for j in range(i) if buckets[row, head, j, r] == buckets[row, head, i, r]]
        visible[row, head, i, mates[-CHUNK:]] = True
    return visible


@pytest.mark.parametrize("rounds", [1, 2, 4])
def test_strict_lsh_is_one_softmax_over_the_latest_bucket_mates(rounds):
    layer, draws = build(LSHAttention, "float64", lsh_rounds=rounds), np.random.default_rng(rounds)
    vectors, cotangent = draws.normal(size=(3, 2, 32, 10)), draws.normal(size=(3, 2, 32, 6))
    shares = [[0.25] * 4, [0.85, 0.05, 0.05, 0.05], [0, 0, 1, 0]]  # Even, skewed, and all in one.
    buckets = np.int32([draws.choice(4, (2, 32, rounds), p=p) for p in shares])

    def with_gradient(f):
        out, pull = jax.vjp(f, vectors)
        return out, pull(cotangent)

    ours = jax.jit(
        lambda: with_gradient(lambda v: layer.mix(v, buckets, layer.draw(RowRngs.fixed(3))))
    )()
    oracle = with_gradient(lambda v: shared_dense(v, latest_mates(buckets)))
    other = shared_dense(vectors, latest_mates(buckets[..., :1] // 2))

    assert largest_difference(ours, oracle) < 1e-9
    assert largest_difference(ours[0], other) > 0.1


def test_two_chunks_without_the_bucket_mask_are_full_attention():
    layer = build(LSHAttention, "float64", lsh_mode="trax", lsh_rounds=1)
    draws = np.random.default_rng(0)
    vectors, buckets = draws.normal(size=(1, 2, 8, 10)), draws.integers(4, size=(1, 2, 8, 1))
    ours = jax.jit(LSHAttention.mix)(
        layer, vectors, np.int32(buckets), layer.draw(RowRngs.fixed(1))
    )
    np.testing.assert_allclose(ours, shared_dense(vectors, np.tri(8, k=-1, dtype=bool)), atol=1e-12)
    np.testing.assert_allclose(ours[:, :, 0], vectors[:, :, 0, KEY:], atol=1e-12)


def rotated(x):
    half = x.shape[-1] // 2
    turns = np.exp(1j * np.arange(x.shape[-2])[:, None] / 10_000 ** (np.arange(half) / half))
    z = (x[..., :half] + 1j * x[..., half:]) * turns
    return np.concatenate([z.real, z.imag], axis=-1)


@pytest.mark.parametrize("variant", [{}, {"local_shared_qk": True}, {"positions": "rotary"}])
def test_local_attention_follows_the_sawtooth(variant):
    layer = build(LocalAttention, "float64", **variant)
    x = np.random.default_rng(0).normal(size=(1, 20, 8))
    i, j = np.ogrid[:20, :20]
    sawtooth = (j <= i) & (j // CHUNK >= i // CHUNK - 1)

    def heads(projection):
        return np.asarray(projection(layer.norm(x))).reshape(20, 2, -1).swapaxes(0, 1)

    queries, values = heads(layer.query), heads(layer.value)
    if "local_shared_qk" in variant:
        expected = shared_dense(np.concatenate([queries, values], -1), sawtooth & (j != i))
    else:
        turn = rotated if variant else np.asarray
        expected = dense(turn(queries), turn(heads(layer.key)), values, sawtooth)

    ours = layer(x, np.ones((1, 20, 1), bool), layer.draw(RowRngs.fixed(1)))
    np.testing.assert_allclose(
        ours[0], layer.out(expected.swapaxes(0, 1).reshape(20, -1)), atol=1e-9
    )
