import numpy as np
import pytest

from longloom.reformer.hashing import hash_vectors, sort_by_bucket

SIZE, COUNT = 16, 4000


def normal(seed, *shape):
    return np.float32(np.random.default_rng(seed).normal(size=shape))


def hashed(vectors, factors=(8,), rounds=1):
    """Every vector gets hash matrices of its own."""
    rotations = normal(9, COUNT, 1, SIZE, rounds, sum(factors) // 2)
    return np.asarray(hash_vectors(vectors[:, None, None], rotations, factors))[:, 0, 0]


def pairs_at(angle):
    a, b = np.linalg.qr(normal(0, COUNT, SIZE, 2))[0].transpose(2, 0, 1)
    return a, np.float32(np.cos(angle) * a + np.sin(angle) * b)


def recall(angle, rounds=1):
    a, b = pairs_at(angle)
    return (hashed(a, rounds=rounds) == hashed(b, rounds=rounds)).any(axis=1).mean()


def test_scale_keeps_the_bucket_and_negation_gives_the_opposite_one():
    x = normal(0, COUNT, SIZE)
    np.testing.assert_array_equal(hashed(4 * x), hashed(x))
    np.testing.assert_array_equal(hashed(-x), (hashed(x) + 4) % 8)
    assert set(hashed(x).flat) == set(range(8))


def test_a_factored_hash_joins_one_digit_for_each_factor():
    x = normal(0, COUNT, SIZE)
    p = np.einsum("nd,ndc->nc", x, normal(9, COUNT, 1, SIZE, 1, 5)[:, 0, :, 0])
    low, high = (np.hstack([part, -part]).argmax(axis=1) for part in (p[:, :2], p[:, 2:]))
    np.testing.assert_array_equal(hashed(x, factors=(4, 6))[:, 0], low + 4 * high)


def test_collisions_fall_as_the_angle_grows():
    assert (np.diff([recall(angle) for angle in (0, 0.2, 0.5, 1, 1.5, 2.5)]) < 0).all()


@pytest.mark.parametrize("rounds", [2, 4, 8])
def test_rounds_are_independent_chances(rounds):
    assert recall(0.9, rounds) == pytest.approx(1 - (1 - recall(0.9)) ** rounds, abs=0.05)


def test_sorting_is_right_where_one_key_would_overflow():
    buckets = np.random.default_rng(0).integers(8192, size=524_288, dtype=np.int32)
    entries, places = sort_by_bucket(buckets.reshape(1, 1, -1, 1))
    order = np.lexsort([np.arange(len(buckets)), buckets])
    np.testing.assert_array_equal(entries.ravel(), order)
    np.testing.assert_array_equal(places.ravel(), np.argsort(order))
