"""Files as people save them: those in data/, and a second one of each kind."""

import json
import unicodedata
from pathlib import Path

import pytest

from longloom.tagger.load import load
from longloom.tagger.presets import preset
from longloom.tagger.train import train
from tests.support import treebanks

DATA = Path(__file__).with_name("data")
REVERSED = "MISC FEATS XPOS UPOS FORM ID"
QUOTED = [
    ('"', "PUNCT", "ZQ", "_"),
    ("Dit", "PRON", "PD", "_"),
    ("is", "AUX", "VT", "_"),
    ("'n", "DET", "LO", "Definite=Ind"),
    ("-", "PUNCT", "ZD", "_"),
    ("reël", "NOUN", "NSE", "Number=Sing"),
    ("...", "PUNCT", "ZE", "_"),
]


def rows(text):
    return [line.split("\t") for line in text.splitlines() if "\t" in line]


GOLD = [
    (form, upos, xpos, feats)
    for _, form, upos, xpos, feats, *_ in rows((DATA / "plus.conllup").read_text())
]
SENTENCES = [GOLD[:4], GOLD[4:9], QUOTED]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It learns from a folder of two files, whose columns differ."""
    folder = tmp_path_factory.mktemp("treebank")
    (folder / "a.conllup").write_bytes((DATA / "plus.conllup").read_bytes())
    (folder / "b.conllup").write_text(treebanks.conllu_plus(SENTENCES * 10, REVERSED))
    config = preset("tiny", {"training.steps": 80, "training.evaluations": 1})
    return train(config, data=folder, workdir=tmp_path_factory.mktemp("run")).workdir


@pytest.fixture
def saved(tmp_path):
    def save(text, name="second.txt"):
        if isinstance(text, Path):
            return text
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


@pytest.fixture
def tag(tool, run, saved):
    return lambda text, *flags: tool("tagger.tag", "--workdir", run, "--input", saved(text), *flags)


@pytest.fixture
def evaluate(tool, run, saved):
    return lambda text: tool("tagger.evaluate", "--workdir", run, "--data", saved(text))


def test_training_learns_the_named_columns(run):
    learned = json.loads((run / "vocabularies.json").read_text())["analyses"]
    assert learned.keys() == {"\t".join(word[1:]) for word in GOLD + QUOTED}


@pytest.mark.parametrize(
    "text",
    [(DATA / "plus.conllup").read_text(), treebanks.conllu_plus(SENTENCES, REVERSED)],
    ids=["first", "second"],
)
def test_plus_is_scored_and_tagged_in_its_named_columns(tag, evaluate, text):
    scores = json.loads(evaluate(text).out)
    assert (scores["words"], scores["alltags"]) == (len(rows(text)), 100)
    wrong = text.replace("NOUN", "X").replace("NSE", "_").replace("Number=Sing", "_")
    assert tag(wrong).out == text != wrong


def test_plus_without_a_place_for_a_tag_says_so(tag):
    text = treebanks.conllu_plus(SENTENCES, "ID FORM UPOS")
    result = tag(text.replace("NOUN", "_"))
    assert result.out == text
    assert "no XPOS or FEATS" in result.err
    tag(text, "--confidence").refused("no MISC")
    tag(treebanks.conllu_plus(SENTENCES, "ID FORM")).refused("no UPOS or XPOS or FEATS")


def test_a_file_that_follows_plus_in_the_output_names_its_columns(tag, evaluate, saved):
    saved(treebanks.conllu_plus(SENTENCES, REVERSED).rstrip(), "a.conllup")
    tagged = tag(saved("Die kind lees .", "b.txt").parent).out
    scores = json.loads(evaluate(tagged).out)
    assert (scores["words"], scores["alltags"]) == (20, 100)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (DATA / "spaces.conll", 1),
        ("# a comment\n1-2 Dis _ _ _ _ _ _\n1 Dit _ _ _ _ _ _\n", 2),
        ("1;Die;die;DET;LB;_;2;det;_;_\n", 1),
        ("1,Die,die,DET,LB,_,2,det,_,_\n", 1),
    ],
)
def test_conllu_without_tabs_is_refused(tag, text, line):
    tag(text).refused(f"line {line}", "tabs", "--format text")


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (DATA / "text_as_conllu.txt", 5),
        ("# newdoc is 'n woord\n#sent_id ook\n", 7),
        ("1 kind lees die boek en ons sien die wêreld\n", 10),
    ],
)
def test_text_that_starts_like_conllu_is_tagged(tag, text, count):
    words = rows(tag(text).out)
    assert len(words) == count
    assert all(fields[3] != "_" for fields in words)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("# text = Die kind\n", "holds no word"),
        ("Ons\nDie\xa0kind lees\n", "line 2: a word holds a no-break"),
        (treebanks.conllu([[('""""', *"___")]]), "line 2: " + '""""' + " is read as it stands"),
    ],
)
def test_what_may_be_misread_draws_a_warning(tag, text, warning):
    result = tag(text)
    assert result.status == 0
    assert warning in result.err


@pytest.mark.parametrize(
    "text",
    [
        (DATA / "curly.txt").read_text(),
        '" Dit is \'n - reël ... "\n„ Dit is \u2018n — ree\u0308l … ”\n',
    ],
    ids=["first", "second"],
)
def test_typographic_marks_get_the_tags_of_plain_ones_and_stay_as_typed(tag, text):
    words = rows(tag(text, "--confidence").out)
    assert [fields[1] for fields in words] == text.split()
    tags, half = [fields[3:] for fields in words], len(words) // 2
    assert tags[:half] == tags[half:]
    assert [fields[3] for fields in words if fields[1][1:] == "n"] == ["DET", "DET"]


def test_spaces_around_a_form_are_not_part_of_it(run):
    plain, spaced = (load(run).predict([[form, "kind"]]) for form in ("Die", " Die\xa0"))
    assert plain.confidence["upos"].tolist() == spaced.confidence["upos"].tolist()


@pytest.mark.parametrize(
    "text",
    [
        DATA / "nfd.conllu",
        unicodedata.normalize("NFD", treebanks.conllu([QUOTED])).replace("'", "\u2019"),
    ],
    ids=["first", "second"],
)
def test_a_known_word_in_nfd_is_not_unseen(evaluate, text):
    scores = json.loads(evaluate(text).out)
    assert (scores["unseen"]["words"], scores["alltags"]) == (0, 100)


@pytest.mark.parametrize(
    ("text", "column", "blanks", "words"),
    [
        (DATA / "blank_xpos.conllu", "xpos", 20, 90),
        (treebanks.conllu(SENTENCES).replace("PUNCT", "_"), "upos", 5, 16),
    ],
    ids=["first", "second"],
)
def test_blank_gold_tags_count_as_wrong_with_a_notice(evaluate, text, column, blanks, words):
    result = evaluate(text)
    assert json.loads(result.out)[column] == pytest.approx(100 * (1 - blanks / words))
    assert f"{blanks} word(s) whose {column.upper()} is _" in result.err
    assert result.err.count("count as wrong") == 1
