import itertools

import jax
import numpy as np
import pytest

from longloom.common.base.errors import UserError
from longloom.common.language.generation import generate
from longloom.common.language.sampling import Sampling, draw_token
from tests.support.bigram import VOCAB, bigram_model

PROBS = np.array([0.15, 0.5, 0.05, 0.3])


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, PROBS),
        ({"temperature": 0.5}, PROBS**2),
        ({"temperature": 0.0}, [0, 1, 0, 0]),
        ({"top_k": 3}, PROBS * [1, 1, 0, 1]),
        ({"top_k": 99}, PROBS),
        ({"top_p": 0.7}, PROBS * [0, 1, 0, 1]),
        ({"top_p": 0.01}, [0, 1, 0, 0]),
    ],
)
def test_draws_follow_their_distribution(options, weights):
    keys, logits = jax.random.split(jax.random.key(0), 20_000), jax.numpy.log(PROBS)
    drawn = jax.vmap(lambda key: draw_token(logits, key, Sampling(**options)))(keys)
    shares, expected = np.bincount(drawn, minlength=4) / len(keys), weights / np.sum(weights)
    np.testing.assert_allclose(shares, expected, atol=0.01)
    assert ((shares == 0) == (expected == 0)).all()


def reciting(text):
    """A model that says this text and then ends. It likes padding and unknown ids even more."""
    table = np.zeros((VOCAB, VOCAB))
    for a, b in itertools.pairwise([0, *(byte + 2 for byte in text.encode()), 1]):
        table[a, b] = 50
    table[:, [0, VOCAB - 1]] = 100
    return bigram_model(table)


def test_prompts_of_unequal_length_continue_to_the_end_token():
    text = "abcdefghijklmno糸pqrstuvwxyz"  # The wide character spans two bursts.
    model = reciting(text)
    assert generate(model, ["", "abc", text[:20], text]) == [text, text[3:], text[20:], ""]
    assert generate(model, ["", "abc"], max_tokens=2) == ["ab", "de"]
    pieces = []
    generate(model, [""], on_piece=pieces.append)
    assert pieces[0].text == text[:15]
    assert "".join(piece.text for piece in pieces) == pieces[-1].whole == text


def test_samples_depend_on_the_seed_and_not_on_the_batch():
    def sample(seed, batch_size):
        options = {"max_tokens": 30, "samples": 2, "batch_size": batch_size}
        return generate(bigram_model(), ["a", "long one"], sampling=Sampling(seed=seed), **options)

    assert sample(1, batch_size=1) == sample(1, batch_size=3) != sample(2, batch_size=3)
    assert len(set(sample(1, batch_size=3))) == 4


def test_going_past_the_position_table_is_an_error():
    model = bigram_model(position_limit=10)
    assert len(generate(model, ["abc"], max_tokens=7)) == 1
    with pytest.raises(UserError, match="position table of 10"):
        generate(model, ["abc"], max_tokens=8)
