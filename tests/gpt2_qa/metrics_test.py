import math

import pytest

from longloom.gpt2_qa.metrics import answer_scores


def test_the_best_reference_counts_and_case_does_not():
    scores = answer_scores(
        ["New  york", "the red red loom", ""], [["NYC", "New York"], ["a red loom."], ["x"]]
    )
    assert scores["exact_match"] == pytest.approx(100 / 3)
    assert scores["f1"] == pytest.approx(100 * (1 + 4 / 7 + 0) / 3)


def test_bleu_by_hand_with_unequal_numbers_of_references():
    scores = answer_scores(["A b c d e", "p q r s"], [["a b c x y", "z b c d e"], ["p q r s t u"]])
    precisions = 9 / 9 * 7 / 7 * 5 / 5 * 2 / 3
    assert scores["bleu"] == pytest.approx(100 * math.exp(1 - 11 / 9) * precisions**0.25)


def test_japanese_is_scored_by_character():
    scores = answer_scores(["今日は焼肉定食"], [["明日は焼肉定食"]])
    assert scores["f1"] == pytest.approx(100 * 6 / 7)
    assert scores["bleu"] == pytest.approx(100 * (6 / 7 * 5 / 6 * 4 / 5 * 3 / 4) ** 0.25)


@pytest.mark.parametrize("text", ["no no", "絵本", "+"])
def test_a_right_answer_scores_100_however_short(text):
    assert answer_scores([text], [[text]]) == pytest.approx(
        {"exact_match": 100, "f1": 100, "bleu": 100}
    )
