"""Causality, isolation and the reach of gradients, with memory, recurrence and feedback on."""

import jax
import numpy as np
import pytest

from longloom.common.nn.rngs import RowRngs
from longloom.htrans.config import QUIRKS
from tests.htrans.small import EVERYTHING, WINDOW, build, read, tokens

IDS = tokens(8 * WINDOW)


@pytest.fixture(scope="module", params=[(), QUIRKS], ids=["ours", "meliad"])
def model(request):
    return build(**EVERYTHING, quirks=request.param)


def test_a_token_leaves_every_earlier_logit_bit_identical(model):
    before = read(model, IDS)[0]
    for j in range(IDS.shape[1]):
        other = IDS.copy()
        other[:, j] = 1
        after = read(model, other)[0]
        np.testing.assert_array_equal(after[:, :j], before[:, :j])
        assert (after[:, -1] != before[:, -1]).any()  # Far beyond the windows, too.


def test_a_new_document_forgets_and_leaves_other_rows_alone(model):
    used = read(model, tokens(8 * WINDOW, seed=1))[1]
    mixed, continued = (read(model, IDS, used, np.array([new, False]))[0] for new in (True, False))
    fresh = read(model, IDS, model.empty_context(2), np.array([True, True]))[0]
    np.testing.assert_array_equal(mixed[0], fresh[0])
    np.testing.assert_array_equal(mixed[1], continued[1])
    assert np.abs(continued[0] - fresh[0]).max() > 0.01


def test_memory_can_outlive_a_document():
    model = build(memory_layers=(0,), memory_reset=False)
    used = read(model, tokens(8 * WINDOW, seed=1))[1]
    assert np.abs(read(model, IDS, used)[0] - read(model, IDS)[0]).max() > 0.01


def test_gradients_cross_windows_but_not_segments():
    model = build(**EVERYTHING)
    used, ids = read(model, IDS)[1], np.arange(2, 2 + 2 * WINDOW)[None].repeat(2, axis=0)

    @jax.jit
    def gradients(start, row):
        def last_window(model, context):
            return model(ids, start, context, RowRngs.fixed(2))[0][row, WINDOW:].sum()

        return jax.grad(last_window, argnums=(0, 1), allow_int=True)(model, used)

    start = np.array([True, False])
    (starting, _), (continuing, into_context) = gradients(start, 0), gradients(start, 1)
    carried = [x for x in jax.tree.leaves(into_context) if x.dtype == np.float32]
    assert len(carried) == 7
    assert not any(np.any(x) for x in carried)
    assert np.any(starting.layers[1].recurrence.initial[...])
    assert not np.any(continuing.layers[1].recurrence.initial[...])

    plain = build(segment=2 * WINDOW, tied_output=False)
    empty = plain.empty_context(2)
    last = jax.jit(jax.grad(lambda m: m(ids, start, empty, RowRngs.fixed(2))[0][:, WINDOW:].sum()))
    assert np.abs(last(plain).embedding[2 : 2 + WINDOW]).sum(axis=1).all()


def test_ngrams_see_exactly_their_last_tokens():
    ngrams = build(ngrams=4, ngram_rows=1009).ngrams
    other = IDS.copy()
    other[:, 9] = 1
    before, after = (ngrams(ids, np.zeros((2, 4), np.int32))[0][0] for ids in (IDS, other))
    changed = np.asarray(before != after).reshape(len(before), 4, -1).any(axis=-1)
    assert [np.flatnonzero(x).tolist() for x in changed.T] == [
        [*range(9, 11 + n)] for n in range(4)
    ]
