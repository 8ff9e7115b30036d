"""The two ways to find matches, against a search through the text."""

import re
import types

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longloom.common.base.shard import WHOLE
from longloom.common.nn import match_index
from longloom.datasets.text import matches
from longloom.datasets.text.corpus import Corpus
from longloom.datasets.text.matches import Matches, Matching
from longloom.datasets.text.rows import batch_reader, cropped_rows
from longloom.datasets.text.wrapping import Wrapping

MATCHING = Matching(orders=(1, 2, 5), depth=3)
DOCUMENTS = st.lists(st.lists(st.integers(2, 4), min_size=1, max_size=60), min_size=1, max_size=4)


def searched(document, reach=10**9, same=None):
    """Before a document's start, all ids are 0."""
    padded, rows = [0] * 5 + [(same or {}).get(x, x) for x in document], []
    for t in range(len(document)):
        for order in MATCHING.orders:
            context = padded[5 + t - order : 5 + t]
            earlier = range(t - 1, max(-1, t - reach - 1), -1)
            found = [document[i] for i in earlier if padded[5 + i - order : 5 + i] == context]
            rows.append([*found, -1, -1, -1][:3])
    return np.reshape(rows, (len(document), -1))


def corpus_of(documents):
    stream, ends = np.concatenate(documents), np.cumsum(list(map(len, documents)))
    return Corpus.whole(types.SimpleNamespace(ends=ends, read=lambda a, b: stream[a:b]))


@given(documents=DOCUMENTS, reach=st.none() | st.integers(1, 20))
def test_a_corpus_has_the_matches_of_each_document_alone(documents, reach):
    corpus = corpus_of(documents)
    expected = np.concatenate([searched(document, reach or 10**9) for document in documents])
    np.testing.assert_array_equal(Matches(corpus, MATCHING, reach).read(0, corpus.size), expected)


def test_a_line_break_matches_a_space_in_a_corpus_and_in_decoding():
    matching = MATCHING._replace(wrapping=Wrapping(line_break=2, space=4))
    document = np.random.default_rng(0).integers(2, 6, 200, np.int32)
    expected = searched(document.tolist(), same={2: 4})
    assert (expected != searched(document.tolist())).any()
    np.testing.assert_array_equal(Matches(corpus_of([document]), matching).read(0, 200), expected)
    index, previous = match_index.empty_index(matching, 1, 200), np.append(0, document[:-1])
    np.testing.assert_array_equal(match_index.read(matching, index, previous[None])[1][0], expected)


def test_a_held_out_end_has_no_matches_in_the_training_text():
    document = [2, 3, 4] * 20
    whole = corpus_of([document])
    held_out = Corpus(whole.dataset, np.array([30]), np.array([60]))
    np.testing.assert_array_equal(Matches(held_out, MATCHING).read(30, 60), searched(document[30:]))


@pytest.mark.parametrize("reach", [64, 1 << 21])
def test_decoding_finds_the_same_and_both_start_afresh_at_the_reach(monkeypatch, reach):
    monkeypatch.setattr(matches, "REACH", reach)
    monkeypatch.setattr(match_index, "REACH", reach)
    documents = np.random.default_rng(0).integers(2, 6, (2, 300), np.int32)
    parts = [row[i : i + reach].tolist() for row in documents for i in range(0, 300, reach)]
    expected = np.concatenate(list(map(searched, parts)))
    np.testing.assert_array_equal(Matches(corpus_of(documents), MATCHING).read(0, 600), expected)

    previous = np.pad(documents[:, :-1], ((0, 0), (1, 0)))
    read = jax.jit(match_index.read, static_argnums=0)
    index, found = read(MATCHING, match_index.empty_index(MATCHING, 2, 300), previous)
    np.testing.assert_array_equal(np.concatenate(found), expected)
    assert index.tokens.shape[1] == min(reach, 300)


def test_reading_a_token_copies_no_table():
    """A copy would make each token's cost grow with the document."""
    read = jax.jit(match_index.read, static_argnums=0, donate_argnums=1)
    index, previous = match_index.empty_index(MATCHING, 2, 4099), np.zeros((2, 16), np.int32)
    program = read.lower(MATCHING, index, previous).compile().as_text()
    assert ",4099]" in program
    assert not re.findall(r",(?:4099|8198)\]\S* copy\(", program)


def test_threads_give_a_padded_batch_the_matches_of_its_rows(monkeypatch):
    monkeypatch.setattr(matches, "_POSITIONS_AT_ONCE", 50)
    document = np.random.default_rng(0).integers(2, 5, size=100)
    corpus = corpus_of([document])
    found = Matches(corpus, MATCHING)
    batch = batch_reader(cropped_rows(corpus, 128, 0, found), 4, found)(0, WHOLE)
    for real, candidates in zip(batch.real, batch.candidates, strict=True):
        np.testing.assert_array_equal(candidates[real], searched(document))
        assert (candidates[~real] == matches.NO_MATCH).all() and not real.all()
