"""What the model reads and what is scored, from pairs to packed batches."""

import collections

import numpy as np
import pytest

from longloom.common.base.errors import UserError
from longloom.common.base.shard import WHOLE
from longloom.gpt2_qa.examples import hold_out
from longloom.gpt2_qa.packing import pack, scoring_batches, training_batches
from longloom.gpt2_qa.presets import preset
from longloom.tokenize.load import load_tokenizer
from tests.gpt2_qa.small import examples_of


def varied(count, references=1):
    draws = np.random.default_rng(0)
    questions = [f"{i:04}" + "q" * draws.integers(20, 60) for i in range(count)]
    return [(q, "a" * draws.integers(10, 50)) for q in questions for _ in range(references)]


def numbers_in(rows):
    """Returns the numbers with which the questions of a batch start."""
    starts = [
        (row, slots[:4]) for row, s in zip(rows.tokens, rows.slots, strict=True) for slots in s
    ]
    return sorted(int(bytes((row[at] - 2).tolist())) for row, at in starts if at[0] < len(row))


def test_the_specs_example(data, tmp_path):
    tokenizer = load_tokenizer(data / "ja_vocab" / "ja-bpe.txt")
    row = pack(
        [examples_of(tmp_path, [("今日の昼飯は", "焼肉定食")], None, tokenizer)[0]], 1, 7, 3, 7
    )
    assert row.tokens.tolist() == [205, 16011, 10791, 17450, 20317, 6293, 6301]
    assert (row.scored.tolist(), row.labels.tolist()) == ([4, 5, 6], [6293, 6301, 20572])


@pytest.mark.parametrize(
    ("direction", "source", "target"), [("QtoA", b"q" * 11, b"a" * 4), ("AtoQ", b"aaa", b"q" * 12)]
)
def test_truncation_keeps_the_heads_and_is_reported(tmp_path, caplog, direction, source, target):
    changes = {"model.context": 16, "data.answer_tokens": 4, "data.direction": direction}
    examples = examples_of(tmp_path, [("q" * 20, "a" * 20), ("q" * 11, "aaa")], changes)
    inputs, labels, _ = examples[0]
    assert inputs.tolist() == [b + 2 for b in source] + [1] + [b + 2 for b in target[1:]]
    assert labels.tolist() == [b + 2 for b in target]
    assert examples[1].labels[-1] == 1
    assert "1 of 2 sources" in caplog.text and "1 of 2 targets" in caplog.text
    assert training_batches(examples, 2, 1, seed=0)(0, WHOLE).tokens.shape == (1, 30)


def test_the_answer_limit_must_leave_room():
    with pytest.raises(UserError, match="--max_answer_len 1024"):
        preset("tiny", {"data.answer_tokens": 1024})


def test_batches_have_next_to_no_padding_and_cover_each_epoch(tmp_path):
    batches = training_batches(examples_of(tmp_path, varied(400)), 8, 1, seed=0)
    epochs = [[batches(step, WHOLE) for step in range(first, first + 50)] for first in (0, 50)]
    for epoch in epochs:
        assert sorted(n for rows in epoch for n in numbers_in(rows)) == list(range(400))
        assert np.mean([(rows.tokens == 0).mean() for rows in epoch]) < 0.06
        assert np.mean([(rows.labels == 0).mean() for rows in epoch]) < 0.15
        assert len({(rows.tokens.shape, rows.labels.shape) for rows in epoch}) <= 2
    assert numbers_in(epochs[0][0]) != numbers_in(epochs[1][0])


@pytest.mark.parametrize(("count", "pairs"), [(3, 8), (37, 4), (37, 1)])
def test_a_steps_pairs_do_not_depend_on_its_rows(tmp_path, count, pairs):
    examples = examples_of(tmp_path, [*varied(count - 1), (f"{count - 1:04}" + "q" * 800, "a")])
    whole, split = (training_batches(examples, pairs, rows, 0) for rows in (1, min(pairs, 4)))
    drawn = [numbers_in(whole(step, WHOLE)) for step in range(40)]
    assert drawn == [numbers_in(split(step, WHOLE)) for step in range(40)]
    counts = collections.Counter(n for numbers in drawn for n in numbers).values()
    assert max(counts) - min(counts) <= 2
    assert sorted(n for rows in scoring_batches(examples, 4, 2) for n in numbers_in(rows)) == [
        *range(count)
    ]


def test_held_out_questions_are_never_trained_on(tmp_path):
    train, dev = hold_out(examples_of(tmp_path, varied(400, references=3)), "pairs")
    assert len(train) + len(dev) == 1200 and len(dev) == 24
    assert {*(train.chosen // 3)}.isdisjoint(dev.chosen // 3)
