"""The reader and writer, with the `conllu` library as the independent check."""

import gzip
import io
import re

import conllu as library
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longloom.common.base.errors import UserError
from longloom.tagger import conllu, formats, plain_text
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
    assert not formats.looks_like_conllu(iter(lines))[0]
    assert formats.looks_like_conllu(iter(["# a\n", *CLEAN.splitlines(True)[1:3]]))[0]
    (sentences,) = plain_text.parse([lines], "text")
    assert [s.forms() for s in sentences] == [["#", "10\xa0000", "a\u2028b", "_"], ["1", "more"]]
    assert library.parse(str(sentences[1]))[0].metadata == {"sent_id": "3", "text": "1 more"}


@pytest.mark.parametrize(
    "columns",
    [
        "FORM ID FEATS XPOS UPOS",
        "ID UPOSTAG XPOSTAG FEATS PARSEME:MWE FORM",
        "form upos xpos feats",
        "ID FORM LEMMA UPOS XPOS FEATS HEAD DEPREL DEPS MISC NER",
    ],
)
def test_plus_is_read_and_written_by_its_named_columns(tmp_path, columns):
    def text(sentences):
        return "\ufeff" + treebanks.conllu_plus(sentences, columns).replace("\n", "\r\n")

    gold = [[("#", "SYM", "#", "_"), ("10 000", "NUM", "n", "A=b")], *treebanks.sentences(3)]
    sentences = parsed(saved(tmp_path, text(gold)))
    assert words(sentences) == gold
    for sentence in sentences:
        for column in conllu.TAG_COLUMNS:
            sentence.set_values(column, [column] * len(sentence.words))
    retagged = [[(form, *conllu.TAG_COLUMNS) for form, *_ in sentence] for sentence in gold]
    assert "".join(map(str, sentences)) == text(retagged)


def test_joined_files_each_keep_their_columns(tmp_path):
    gold = list(treebanks.sentences(2))
    parts = [treebanks.conllu(gold), treebanks.conllu_plus(gold, "ID FEATS XPOS UPOS FORM")]
    assert words(parsed(saved(tmp_path, parts[0][:-1] + parts[1]))) == gold * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# global.columns = ID UPOS\n", "line 1: global.columns must name FORM"),
        ("# global.columns = ID FORM UPOS UPOS\n", "line 1: .* each column once"),
        ("# global.columns = ID FORM UPOS\n1\ta\n", "line 2: 2 field.*global.columns has 3"),
        ("# global.columns = ID FORM UPOS\n1\ta\t\n", "line 2: UPOS is empty"),
        ("1-2" + "\t_" * 9 + "\n# global.columns = ID FORM\n1\ta\n2\tb\n", "line 1: the range"),
        (CLEAN.replace("\n2\t", "\n\n2\t"), "line 4: .* no blank line between them"),
        (CLEAN.replace("\n1\t", '\n"1"\t'), "line 2: .* without quotes"),
    ],
)
def test_a_refusal_names_the_line_and_the_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        parsed(saved(tmp_path, text))


def test_eight_columns_become_ten_on_every_line_when_misc_is_set(tmp_path):
    rest = "\t_" * 6
    (sentence,) = parsed(saved(tmp_path, f"# c\n1-2\tab{rest}\n1\ta{rest}\t\n2\tb{rest}\r\n"))
    sentence.set_misc("P", "12")
    assert str(sentence) == f"# c\n1-2\tab{rest}\t_\t_\n1\ta{rest}\t_\tP=1\n2\tb{rest}\t_\tP=2\r\n"


@pytest.mark.parametrize("format", formats.PARSERS)
def test_a_long_line_is_refused_before_the_rest_of_it_is_read(format):
    pipe = io.BytesIO(b"#\n#\n" + b"#" * (5 * conllu.LONGEST_LINE))
    with pytest.raises(UserError, match="line 3: more than 4,000,000 characters"):
        list(formats.read(pipe, format))
    assert pipe.tell() < 2 * conllu.LONGEST_LINE
    assert list(formats.read(io.BytesIO(b"#" * conllu.LONGEST_LINE + b"\n#"), format))


def test_an_endless_sentence_is_refused(tmp_path):
    with pytest.raises(UserError, match="line 100001: a sentence has more than"):
        parsed(saved(tmp_path, "#\n" * 200_000))
    with pytest.raises(UserError, match="line 1: more than 100,000 words"):
        list(plain_text.parse([["a " * 200_000]], "text"))
