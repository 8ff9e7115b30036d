import jax
import numpy as np
import pytest

from longloom.common.base.errors import UserError
from tests.reformer.small import build, logits, tokens


@jax.jit
def step_by_step(model, ids):
    def step(cache, previous):
        return model.decode(previous, cache)[::-1]

    previous = jax.numpy.pad(ids[:, :-1], ((0, 0), (1, 0)))
    return jax.lax.scan(step, model.empty_cache(*ids.shape), previous.T)[1].swapaxes(0, 1)


@pytest.mark.parametrize(
    "changes",
    [
        {"layers": 4, "ngrams": 4, "ngram_rows": 11},
        {"lsh_rounds": 1, "lsh_buckets": (2, 4), "positions": "rotary"},
        {"lsh_rounds": 4, "local_shared_qk": True, "positions": "learned", "max_length": 64},
        {"lsh_shift": True, "matches": (1, 2), "match_depth": 2},
        {"attention": ("local",), "local_chunk": 100},
    ],
)
def test_cached_decoding_equals_the_full_pass(changes):
    model, ids = build(**changes), tokens(62)
    np.testing.assert_allclose(step_by_step(model, ids), logits(model, ids), atol=1e-4)


def test_trax_mode_decodes_exactly_while_all_tokens_are_recent():
    model, ids = build(lsh_mode="trax", lsh_rounds=1), tokens(24)
    np.testing.assert_allclose(
        step_by_step(model, ids)[:, :4], logits(model, ids[:, :4]), atol=1e-4
    )


def test_going_past_the_position_table_is_an_error():
    with pytest.raises(UserError, match="position table of 128"):
        build().empty_cache(1, 129)
    with pytest.raises(UserError, match="position table of 128"):
        logits(build(), tokens(129))
