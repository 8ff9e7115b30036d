"""What the splitter learns from: graded capitals, and headlines made from sentences."""

import numpy as np

from longloom.common.base.shard import WHOLE
from longloom.tagger.conllu import read_sentences
from longloom.tagger.raw.examples import LabelledText
from longloom.tagger.raw.units import COMMON, Units, cut, gaps_of
from longloom.tagger.treebank import Treebank


def units(text):
    letters, spaces = cut(text)
    return Units.of(letters, gaps_of(spaces, is_spaced=True))


def unmarked_ends(tmp_path, sentences):
    """Returns how often each letter ends a sentence in the rows of ten steps."""
    blocks = [
        "".join(f"{i}\t{form}\t_\tX\t_\t_\t_\t_\t_\t_\n" for i, form in enumerate(x.split(), 1))
        for x in sentences
    ]
    (tmp_path / "a.conllu").write_text("\n".join(blocks) + "\n")
    text = LabelledText(Treebank.of(read_sentences(tmp_path / "a.conllu"), has_text=True))
    orthography = text.orthography()
    rows = [text.shuffled(orthography, 4, 0)(step, WHOLE) for step in range(10)]
    ends = np.concatenate([x.features[..., 0][x.labels[..., 1] == 1] for x in rows])
    return {x: (ends == orthography.rows(units(x)).features[0, 0]).sum() for x in "gs"}


def test_a_capital_is_graded_by_how_often_its_word_has_none():
    seen = np.unique(units("the " * 10 + "cat, Thea").lower_case_words(), return_counts=True)
    assert units("The Cat the Thea").capitals(*seen).tolist() == [COMMON, 0, 0, 1] + [0] * 9


def test_headlines_are_made_only_if_there_are_some_and_only_before_common_words(tmp_path):
    common, named = ["The cat saw the dog ."] * 90, ["Thea saw the dog ."] * 90
    assert unmarked_ends(tmp_path, common) == {"g": 0, "s": 0}
    assert unmarked_ends(tmp_path, named + ["News"] * 10)["g"] == 0
    made = unmarked_ends(tmp_path, common + ["News"] * 10)
    assert 0.5 < made["g"] / made["s"] < 1.2
