"""Rows and the held-out split. Every id of these corpora is different, so each can be traced."""

import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longloom.common.base.errors import UserError
from longloom.datasets.store.prepare import open_dataset
from longloom.datasets.text.corpus import Corpus, hold_out
from longloom.datasets.text.rows import cropped_rows, packed_rows
from tests.support.texts import prose, write_documents

LENGTHS = st.lists(st.integers(2, 300), min_size=1, max_size=60)


def numbered(lengths):
    return types.SimpleNamespace(
        ends=np.cumsum(lengths),
        checksums=np.random.default_rng(0).permutation(len(lengths)),
        read=lambda start, stop: np.arange(start, stop) + 1,
    )


def ids_of(corpus):
    return corpus.read(0, corpus.size)


@given(lengths=LENGTHS, length=st.integers(16, 200), seed=st.integers(0, 9))
def test_each_epoch_of_packed_rows_holds_every_token(lengths, length, seed):
    corpus = Corpus.whole(numbered(lengths))
    rows, count = packed_rows(corpus, length, seed), -(-corpus.size // length)
    for epoch in (0, 1):
        tokens, real, _ = map(
            np.stack, zip(*rows[epoch * count : (epoch + 1) * count], strict=True)
        )
        assert set(tokens[real]) == set(ids_of(corpus))
        assert (real == (tokens > 0)).all()
        assert real.all() or real.sum() == corpus.size < length


def test_rows_depend_on_the_seed_and_their_number_alone():
    corpus = Corpus.whole(numbered([5000]))
    in_order = [row.tokens for row in packed_rows(corpus, 64, seed=1)[:200]]
    np.testing.assert_array_equal(packed_rows(corpus, 64, seed=1)[150].tokens, in_order[150])
    assert not np.array_equal(packed_rows(corpus, 64, seed=2)[150].tokens, in_order[150])


def test_batches_of_one_row_can_be_read_from_any_step():
    batches = packed_rows(Corpus.whole(numbered([500])), 64, seed=1).batch(1).map(lambda x: x)
    np.testing.assert_equal(batches[10**9 :][0], batches[10**9])


def test_crops_move_about_and_reach_both_ends_of_a_document():
    rows = list(cropped_rows(Corpus.whole(numbered([110, 20])), 100, seed=0)[:400])
    assert {int(row.real.sum()) for row in rows} == {98, 20}
    assert {int(i) for row in rows for i in row.tokens[row.real]} == set(range(1, 131))
    assert len({int(row.real.argmax()) for row in rows}) > 40


@given(lengths=LENGTHS.filter(lambda lengths: max(lengths) >= 4))
def test_the_split_loses_nothing_and_shares_nothing(lengths):
    train, dev = hold_out(numbered(lengths), "x")
    assert sorted([*ids_of(train), *ids_of(dev)]) == list(range(1, sum(lengths) + 1))
    assert 2 <= dev.size <= train.size
    rows = packed_rows(train, 32, seed=0)[:40]
    assert not set(ids_of(dev)) & {i for row in rows for i in row.tokens}


def test_short_documents_are_held_out_whole_and_with_their_copies(tmp_path):
    texts = [prose(10, seed) for seed in range(100)] * 2
    dataset = open_dataset(write_documents(tmp_path, texts))
    train, dev = (
        {dataset.tokenizer.decode(dataset.read(a, b)).decode() for a, b in zip(c.starts, c.stops)}  # noqa: B905
        for c in hold_out(dataset, "x")
    )
    assert dev
    assert not train & dev
    assert train | dev == set(texts)


def test_a_text_too_short_to_split_says_so():
    with pytest.raises(UserError, match="--dev"):
        hold_out(numbered([3]), "x")
