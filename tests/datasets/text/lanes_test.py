"""Every id of these corpora is different, so each can be traced."""

import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longloom.common.base.shard import Shard
from longloom.datasets.text.corpus import Corpus
from longloom.datasets.text.lanes import Labelling, Lanes


def corpus_of(lengths):
    dataset = types.SimpleNamespace(
        ends=np.cumsum(lengths),
        read=lambda start, stop: np.arange(start, stop) + 1,
        tokenizer=types.SimpleNamespace(count_bytes=len),
    )
    return Corpus.whole(dataset)


def labels_read(batches):
    """Joins each lane's segments between start flags. Returns the labels by (epoch, document)."""
    read, current = {}, {}
    for batch in batches:
        for row in np.flatnonzero(batch.document >= 0):
            key = (int(batch.epoch[row]), int(batch.document[row]))
            if batch.start[row]:
                assert key not in read
                read[key] = current[row] = []
            current[row] += batch.labels[row][batch.scored[row]].tolist()
            assert batch.text_bytes[row] == batch.scored[row].sum()
    return read


@given(lengths=st.lists(st.integers(2, 30), min_size=1, max_size=6), rows=st.integers(1, 4))
def test_lanes_rebuild_every_document_once_in_each_pass(lengths, rows):
    corpus = corpus_of(lengths)
    lanes = Lanes(corpus, Labelling(segment=8), rows, seed=3)
    read = labels_read(map(lanes.read, range(8 * len(lengths) + 4)))
    for epoch in (0, 1):
        for i, (start, stop) in enumerate(zip(corpus.starts, corpus.stops, strict=True)):
            assert read[epoch, i] == list(range(start + 1, stop + 1))


def test_inputs_are_the_labels_one_step_late():
    first, second = Lanes(corpus_of([7]), Labelling(segment=4), 1, seed=None)
    assert (first.inputs.tolist(), second.inputs.tolist()) == ([[0, 1, 2, 3]], [[4, 5, 6, 7]])
    assert second.scored.tolist() == [[True, True, True, False]]


def test_any_step_and_any_rows_can_be_read_alone():
    def lanes(seed=1):
        return Lanes(corpus_of(range(5, 40)), Labelling(segment=8), 4, seed)

    reader = lanes()
    in_order = [reader.read(step) for step in range(60)]
    np.testing.assert_equal(lanes().read(50), in_order[50])
    np.testing.assert_equal(reader.read(7), in_order[7])
    shards = [
        labels_read(lanes().read(step, rows) for step in range(20))
        for rows in (Shard(0, 1, 2), Shard(1, 2, 2))
    ]
    assert not shards[0].keys() & shards[1].keys()
    assert shards[0] | shards[1] == labels_read(in_order[:20])
    assert not np.array_equal(lanes(seed=2).read(0).inputs, in_order[0].inputs)


def test_meliads_labelling_leaves_out_each_segments_first_token():
    labelling = Labelling(segment=4, start_token=False, end_token=False, score_first=False)
    lanes = Lanes(corpus_of([11]), labelling, 1, seed=None)
    assert lanes.read(0).inputs.tolist() == [[1, 2, 3, 4]]
    assert labels_read(lanes) == {(0, 0): [2, 3, 4, 6, 7, 8, 10]}


@pytest.mark.parametrize(
    ("markers", "first", "last"),
    [
        (((4, 5), (9, 10)), 4, 10),
        (((4,), ()), 4, 12),
        (((), (6,)), 1, 6),
        (((99,), (6,)), 1, 12),
        (((7,), (3,)), 7, 12),
        (((4,), (8, 8)), 4, 12),
    ],
)
def test_markers_bound_the_loss(monkeypatch, markers, first, last):
    monkeypatch.setattr("longloom.datasets.text.lanes._SEARCH_TOKENS", 4)
    lanes = Lanes(corpus_of([12]), Labelling(segment=5, markers=markers), 1, seed=None)
    assert labels_read(lanes) == {(0, 0): list(range(first, last + 1))}


def test_pieces_hold_the_same_text():
    pieces = corpus_of([7, 3]).cut(3)
    assert (pieces.stops - pieces.starts).tolist() == [3, 3, 1, 3]
    assert pieces.read(0, 10).tolist() == list(range(1, 11))
