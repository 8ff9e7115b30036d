import jax
import jax.numpy as jnp
import numpy as np

from longloom.common.nn.rngs import RowRngs
from longloom.common.training import sparse


def test_rows_move_as_in_a_loop_over_lookups_and_the_others_stay():
    draws = np.random.default_rng(0)
    table, squares = draws.normal(size=(6, 3)), draws.random(6)
    ids, grads = np.array([[4, 1], [4, 0]]), draws.normal(size=(2, 2, 3))
    arrays = [jnp.asarray(x) for x in (table, squares, ids, grads)]
    lookups = list(zip(ids.ravel(), grads.reshape(-1, 3), strict=True))
    squares *= sparse._KEPT_EACH_STEP
    for row, grad in lookups:
        squares[row] += np.mean(grad**2)
    for row, grad in lookups:
        table[row] -= 0.1 * grad / np.sqrt(squares[row] + sparse._DAMPING)

    for ours, expected in zip(
        sparse.update_rows(*arrays, 0.1, True), (table, squares), strict=True
    ):
        np.testing.assert_allclose(ours, expected, rtol=1e-5)
    skipped = sparse.update_rows(*arrays[:3], arrays[3] * np.nan, 0.1, False)
    np.testing.assert_equal(list(map(np.asarray, skipped)), list(map(np.asarray, arrays[:2])))


def test_decay_adds_up_to_that_of_every_step_and_spares_a_skipped_one():
    table = start = jnp.arange(6.0).reshape(3, 2)
    for step in range(1, 33):
        np.testing.assert_array_equal(sparse.decayed(table, 0.01, step, False), table)
        table = sparse.decayed(table, 0.01, step, True)

    np.testing.assert_allclose(table, start * np.exp(-0.01 * 32), rtol=1e-5)


def test_dropout_zeroes_whole_rows_and_later_lookups_more_often():
    rngs = RowRngs(jax.random.key(0), jnp.arange(8), training=True)

    rows = np.asarray(sparse.dropped(jnp.full((8, 1000, 4, 3), 5.0), 0.8, rngs))

    assert {tuple(row) for row in rows.reshape(-1, 3)} == {(0, 0, 0), (5, 5, 5)}
    np.testing.assert_allclose((rows == 0).mean(axis=(0, 1, 3)), [0.2, 0.4, 0.6, 0.8], atol=0.02)
