"""The reader and writer, with the `conllu` library as the independent check."""

import gzip
import re

import conllu as library
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longloom.common.base.errors import UserError
from longloom.tagger import conllu, plain_text
from tests.support import treebanks

ODD_FORMS = ["10 000", "#", "_", "<p>", "a\u2028b", "\x85x\x0c"]
CLEAN = treebanks.conllu(
    [[(form, "X", "x", "_") for form in ODD_FORMS], *treebanks.sentences(3, seed=1)]
)


def parsed(path):
    return [s for part in conllu.parse(conllu.read_lines(path), str(path)) for s in part]


def words(sentences):
    return [
        list(zip(s.forms(), *map(s.values, conllu.TAG_COLUMNS), strict=True))
        for s in sentences
        if s.words
    ]


def saved(tmp_path, text):
    path = tmp_path / "a.conllu"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def by_library(text):
    as_text = dict.fromkeys(("upos", "xpos", "feats"), lambda fields, i: fields[i])
    return [
        [(w["form"], w["upos"], w["xpos"], w["feats"]) for w in sentence if type(w["id"]) is int]
        for sentence in library.parse(text, field_parsers=as_text)
    ]


def test_valid_files_round_trip_and_read_as_the_library_reads_them(data):
    files = [*data.glob("conllu_cases/valid/*"), *data.glob("ud/*/*dev.conllu")]
    assert len(files) > 10
    for path in files:
        assert "".join(map(str, parsed(path))).encode() == path.read_bytes(), path
        assert words(parsed(path)) == by_library(path.read_text()), path


def test_invalid_files_are_read_whole_or_refused_with_a_line(data):
    read = set()
    for path in data.glob("conllu_cases/invalid*/*"):
        try:
            sentences = parsed(path)
        except UserError as error:
            assert re.match(rf"{re.escape(str(path))}, line \d+: ", str(error))
            continue
        read.add(path.stem)
        assert "".join(map(str, sentences)).encode() == path.read_bytes()
        assert sum(map(len, words(sentences))) == len(re.findall(r"(?m)^\d+\t", path.read_text()))
    assert {"extra-empty-line", "missing-final-line", "non-unix-newline", "trailing-tab"} <= read
    assert read.isdisjoint({"duplicate-id", "extra-field", "nan-id", "out-of-bounds-range"})


VARIANTS = {
    "mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled": "\n" + CLEAN.replace("\n\n", "\n\n\n"),
    "missing": CLEAN.replace("\n\n", "\n"),
    "unended": CLEAN.rstrip(),
    "spaces": CLEAN.replace("\n", "  \n"),
    "comment": CLEAN.replace("# sent_id", "# a\u2028b\n# sent_id"),
}


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_saved_variants_give_the_same_words_and_keep_their_bytes(tmp_path, text):
    expected = words(parsed(saved(tmp_path, CLEAN)))
    assert [form for form, *_ in expected[0]] == ODD_FORMS
    sentences = parsed(saved(tmp_path, text))
    assert words(sentences) == expected
    assert "".join(map(str, sentences)) == text
    assert words(parsed(saved(tmp_path, gzip.compress(CLEAN.encode("utf-16"))))) == expected


def test_only_word_lines_are_rewritten(tmp_path):
    def text(tag, misc):
        rest = "\t_" * 8
        return (
            f"1-2\tdalla{rest}\r\n1\tda\t_\t{tag}\tE\t_\t0\troot\t_\t{misc[0]}\r\n"
            f"2\tla\t_\t{tag}\tR\t_\t1\tdet\t_\t{misc[1]} \r\n2.1\tnode{rest}\r\n\r\n"
        )

    (sentence,) = parsed(saved(tmp_path, text("_", ["_", "P=0|A=b"])))
    sentence.set_values("upos", "XX")
    sentence.set_misc("P", "12")
    assert str(sentence) == text("X", ["P=1", "A=b|P=2"])


FORMS = st.text(st.characters(codec="utf-8", exclude_characters="\t\n\r"), min_size=1).filter(
    str.strip
)
TAGS = st.text("AB_|=#", min_size=1)


@given(st.lists(st.lists(st.tuples(FORMS, TAGS, TAGS, TAGS), min_size=1), max_size=5))
def test_any_words_round_trip(tmp_path_factory, sentences):
    text = treebanks.conllu(sentences)
    found = parsed(saved(tmp_path_factory.getbasetemp(), text))
    assert (words(found), "".join(map(str, found))) == (sentences, text)


@given(
    st.lists(
        st.tuples(st.integers(0, len(CLEAN)), st.text("\t\n\r #12-.²", max_size=3)), max_size=4
    )
)
def test_a_mangled_file_is_kept_or_refused(tmp_path_factory, edits):
    text = CLEAN
    for place, new in edits:
        text = text[:place] + new + text[place + 2 :]
    try:
        assert "".join(map(str, parsed(saved(tmp_path_factory.getbasetemp(), text)))) == text
    except UserError as error:
        assert ", line " in str(error)


def test_plain_text_is_told_from_conllu_and_split_at_spaces_alone():
    lines = ["# 10\xa0000  a\u2028b\t_\r\n", "\n", "1 more"]
    assert not plain_text.looks_like_conllu(iter([lines]))[0]
    assert plain_text.looks_like_conllu(iter([["# a\n"], CLEAN.splitlines(True)[1:3]]))[0]
    (sentences,) = plain_text.parse([lines], "text")
    assert [s.forms() for s in sentences] == [["#", "10\xa0000", "a\u2028b", "_"], ["1", "more"]]
    assert library.parse(str(sentences[1]))[0].metadata == {"sent_id": "3", "text": "1 more"}


def test_an_endless_sentence_is_refused(tmp_path):
    with pytest.raises(UserError, match="line 100001: a sentence has more than"):
        parsed(saved(tmp_path, "#\n" * 200_000))
    with pytest.raises(UserError, match="line 1: more than 100,000 words"):
        list(plain_text.parse([["a " * 200_000]], "text"))
