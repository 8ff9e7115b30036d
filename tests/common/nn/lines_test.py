"""Columns against Python's own lines, and pointers that take a line break for a space."""

import jax
import numpy as np
import pytest
from flax import nnx
from hypothesis import given, settings
from hypothesis import strategies as st

from longloom.common.base.errors import UserError
from longloom.common.nn import lines
from longloom.common.nn.match_model import Prediction
from longloom.common.nn.ngrams import Ngrams
from longloom.datasets.text.wrapping import Wrapping, check_wrap_ids

WRAPPING = Wrapping(line_break=1, space=2)


@settings(max_examples=30)
@given(st.lists(st.integers(0, 150), max_size=6))
def test_columns_go_on_from_one_segment_to_the_next(lengths):
    text = "\n".join("x" * length for length in lengths).ljust(300, "x")[:300]
    begun = "?" * 127 + "\n" + "?" * 127
    last_two = [(begun + text[: t + 1]).split("\n")[-2:] for t in range(300)]
    expected = np.minimum([[len(own), len(above)] for above, own in last_two], 127)
    line, found = lines.unknown_line(1), []
    for segment in np.array([c == "\n" for c in text]).reshape(3, 1, 100):
        found.append(lines.follow(segment, line))
        line = jax.tree.map(lambda x: x[:, -1], found[-1])
    np.testing.assert_array_equal(np.concatenate(found, axis=-1)[:, 0].T, expected)


def test_a_pointer_to_a_space_is_shared_with_the_line_break_as_the_layers_say():
    own = np.log(np.full((4, 4), [0.4, 0.1, 0.3, 0.2], np.float32))
    shares, candidates = np.full((4, 3), [0.5, 0.4, 0.1]), np.full((4, 2), [2, 3])
    prediction = Prediction(own, shares, candidates, WRAPPING)
    expected = [0.2, 0.05 + 0.4 / 4, 0.15 + 0.4 * 3 / 4, 0.1 + 0.1]
    np.testing.assert_allclose(np.exp(prediction.logits()[0]), expected, rtol=1e-5)
    np.testing.assert_allclose(np.exp(-prediction.losses(np.arange(4))), expected, rtol=1e-5)


@pytest.mark.parametrize("wrapping", [WRAPPING, None])
def test_ngrams_are_the_same_across_a_line_break(wrapping):
    ids, _ = Ngrams(2, 1000, 4, wrapping, nnx.Rngs(0)).ids(np.array([[3, 1, 4], [3, 2, 4]]), None)
    assert (ids[0] == ids[1]).all() == bool(wrapping)


@pytest.mark.parametrize("ids", [(1,), (1, 1), (1, 9), (1, 2, 3)])
def test_wrap_ids_are_two_ids_of_the_vocabulary(ids):
    with pytest.raises(UserError, match="a line break and a space"):
        check_wrap_ids(ids, 9)
