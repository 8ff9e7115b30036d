import dataclasses

import jax
import numpy as np
import pytest
from flax import nnx

from longloom.common.nn.rngs import RowRngs
from longloom.htrans import memory
from longloom.htrans.attention import KeysAndValues
from tests.htrans.small import SMALL, WINDOW, build


def unit(seed, length):
    x = np.float32(np.random.default_rng(seed).normal(size=(2, 2, length, 6)))
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def ring_after(count):
    keys, values, ring = unit(0, count), unit(1, count), memory.empty(SMALL, 2, np.float32)
    for i in range(0, count, WINDOW):
        part = KeysAndValues(keys[:, :, i : i + WINDOW], values[:, :, i : i + WINDOW])
        ring = memory.written(ring, part)
    return ring, keys, values


def test_the_ring_holds_exactly_the_latest_pairs():
    ring, keys, values = ring_after(40)
    assert ring.filled.tolist() == [16, 16]
    for held, written in zip(ring.pairs, (keys, values), strict=True):
        np.testing.assert_array_equal(np.roll(held, -8, axis=2), written[:, :, -16:])


@pytest.mark.parametrize("retrieval", ["exact", "grouped"])
@pytest.mark.parametrize("filled", [8, 16])
def test_retrieval_equals_brute_force_and_finds_a_planted_key(retrieval, filled):
    config, ring = dataclasses.replace(SMALL, retrieval=retrieval), ring_after(16)[0]
    ring = ring._replace(filled=np.int32([filled] * 2))  # The other slots hold stale pairs.
    keys = np.asarray(ring.pairs.keys)[:, :, :filled]
    queries = np.concatenate([keys[:, :, 5:6], unit(2, 9)], axis=2)
    slots = np.asarray(memory.nearest(config, ring, queries))
    for index in np.ndindex(queries.shape[:3]):
        scores = keys[index[:2]] @ queries[index]
        grouped = [group + 4 * scores[group::4].argmax() for group in range(4)]
        assert set(slots[index]) == set(
            np.argsort(scores)[-4:] if retrieval == "exact" else grouped
        )
    assert (slots[:, :, 0] == 5).any(axis=-1).all()


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("size", [24, 192, 256])
def test_a_large_memory_gives_the_first_best_slot_of_each_group(size, backend, monkeypatch):
    config = dataclasses.replace(SMALL, memory_size=size)
    keys, queries = np.round(unit(0, size)), np.round(unit(1, 9))  # Many scores are equal.
    filled = np.int32([size, size - 8])
    ring = memory.Ring(KeysAndValues(keys, keys), filled % size, filled)
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    for row, slots in enumerate(memory.nearest(config, ring, queries)):
        scores = queries[row] @ keys[row, :, : filled[row]].mT
        expected = 4 * scores.reshape(2, 9, -1, 4).argmax(axis=2) + np.arange(4)
        np.testing.assert_array_equal(slots, expected)


@pytest.mark.parametrize("retrieval", ["exact", "grouped"])
def test_with_every_slot_a_neighbour_it_is_dense_attention(retrieval):
    config = dataclasses.replace(SMALL, retrieval=retrieval, neighbors=16)
    (ring, keys, values), queries = ring_after(16), 3 * unit(2, 8)
    expected = jax.nn.softmax(queries @ keys.mT) @ values
    np.testing.assert_allclose(memory.recall(config, ring, queries, queries), expected, atol=1e-6)


def test_an_empty_memory_halves_the_local_output_at_first():
    layer = build(memory_layers=(0,)).layers[0]
    layer.memory_gate[...] *= 0
    layer.mlp.down.kernel[...] *= 0
    x, empty = unit(0, WINDOW)[:, 0].repeat(2, axis=-1)[..., :8], layer.empty(2)
    halved, local = (
        layer(x, carried, None, None, RowRngs.fixed(2))[0] - x
        for carried in (empty, empty._replace(ring=None))
    )
    np.testing.assert_allclose(halved, local / 2, atol=1e-6)
    assert np.abs(local).max() > 0.01


def test_a_shifted_memory_gives_what_followed_a_key_across_writes_and_the_wrap():
    config = dataclasses.replace(SMALL, memory_shift=True, memory_size=8, heads=1, head_size=12)
    keys = np.eye(12, dtype=np.float32)[None, None]
    ring = memory.empty(config, 1, "float32")
    for part in np.split(keys, 3, axis=2):
        ring = memory.written(ring, KeysAndValues(part, part))
    read = memory.recall(config, ring, keys[:, :, 4:], 100 * keys[:, :, 4:])[0, 0]
    np.testing.assert_allclose(read[:-1], keys[0, 0, 5:], atol=1e-5)
    assert read[-1, 4] == 0  # The newest key is not followed by the oldest value.


def test_a_threshold_is_one_more_neighbour_that_holds_nothing():
    config = dataclasses.replace(SMALL, neighbors=16)
    (ring, keys, values), queries = ring_after(16), 3 * unit(2, 8)
    thresholds = np.float32([2.5, -1])
    extra = np.broadcast_to(thresholds[:, None, None], (2, 2, 8, 1))
    expected = jax.nn.softmax(np.concatenate([queries @ keys.mT, extra], -1))[..., :-1] @ values

    read = memory.recall(config, ring, queries, queries, thresholds)

    np.testing.assert_allclose(read, expected, atol=1e-6)


@pytest.mark.parametrize("filled", [0, 16])
def test_the_threshold_learns_only_from_a_memory_that_holds_something(filled):
    model = build(memory_layers=(0,), memory_shift=True, memory_threshold=0.5)
    layer, x = model.layers[0], unit(0, WINDOW)[:, 0].repeat(2, axis=-1)[..., :8]
    carried = layer.empty(2)._replace(ring=ring_after(filled)[0])

    gradients = nnx.grad(lambda f: f(x, carried, None, None, RowRngs.fixed(2))[0].sum())(layer)

    slopes = np.abs(gradients["memory_threshold"][...])
    assert (slopes > 0).all() if filled else (slopes == 0).all()
