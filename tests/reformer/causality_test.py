import jax
import numpy as np
import pytest

from longloom.common.nn.rngs import RowRngs
from longloom.reformer.lsh import LSHAttention
from longloom.reformer.reversible import reversible_stack
from tests.reformer.small import build, logits, tokens


def with_new_suffix(ids):
    return np.concatenate([ids[:, :30], tokens(34, seed=1)], axis=1)


@pytest.mark.parametrize(("mode", "shift"), [("strict", False), ("strict", True), ("trax", False)])
def test_no_gradient_reaches_a_later_input(mode, shift):
    model = build(lsh_mode=mode, lsh_shift=shift)
    x, real = (
        np.float32(np.random.default_rng(0).normal(size=(1, 16, 8))),
        np.ones((1, 16, 1), bool),
    )
    draws = model.draw(RowRngs.fixed(1)).sublayers

    def output(x, i):
        return sum(reversible_stack(model.sublayers, x, real, draws))[0, i].sum()

    gradient = jax.jit(jax.grad(output))
    reach = np.array([np.abs(gradient(x, i)).sum(axis=(0, 2)) for i in range(16)])
    assert not np.triu(reach, k=1).any()
    assert reach.diagonal(-1).all()


@pytest.mark.parametrize("one_bucket", [False, True])
def test_in_strict_mode_a_suffix_leaves_earlier_logits_alone(one_bucket):
    model, ids = build(), tokens(64)
    draws = model.draw(RowRngs.fixed(2))
    if one_bucket:
        draws = jax.tree.map(np.zeros_like, draws)
    run = jax.jit(lambda ids: model.logits(ids, ids > 0, draws))
    before, after = run(ids), run(with_new_suffix(ids))
    np.testing.assert_allclose(after[:, :31], before[:, :31], atol=1e-5)
    assert np.abs(after[:, 31] - before[:, 31]).max() > 0.01


def test_in_trax_mode_a_suffix_changes_earlier_logits():
    model, ids = build(lsh_mode="trax"), tokens(64)
    change = np.abs(logits(model, ids) - logits(model, with_new_suffix(ids)))[:, :31].max(axis=-1)
    assert (change > 1e-3).mean() > 0.25


def test_any_length_gives_the_start_of_a_longer_row():
    model, ids = build(local_chunk=6, stored_tokens=999), tokens(64)
    whole = logits(model, ids)
    for length in (1, 5, 29):
        np.testing.assert_allclose(logits(model, ids[:, :length]), whole[:, :length], atol=1e-5)


@pytest.mark.parametrize("mode", ["strict", "trax"])
def test_padding_is_not_attended_to(mode):
    model, ids = build(lsh_mode=mode, stored_tokens=999), tokens(32)
    ids[:, :16] = 0  # The first row of the first position table serves the padding alone.
    before = logits(model, ids)
    model.positions.tables[0][...] = model.positions.tables[0][...].at[0].add(np.float32([3, -3]))
    after = logits(model, ids)
    np.testing.assert_allclose(after[:, 16:], before[:, 16:], atol=1e-5)
    assert np.abs(after[:, :16] - before[:, :16]).max() > 0.01


def test_a_shifted_head_reads_what_followed_its_own_context():
    layer = build(LSHAttention, lsh_shift=True, heads=1, lsh_rounds=1)
    vectors = np.float32(np.random.default_rng(0).normal(size=(1, 1, 8, 10)))
    vectors[..., :4] = 50 * np.eye(4)[[0, 1, 2, 3, 1, 0, 3, 2]]
    one_bucket, draws = np.zeros((1, 1, 8, 1), np.int32), layer.draw(RowRngs.fixed(1))
    read = layer.mix(vectors, one_bucket, draws)[0, 0]
    np.testing.assert_allclose(read[np.array([4, 6])], vectors[0, 0, [2, 4], 4:], atol=1e-5)
    assert not read[0].any()
