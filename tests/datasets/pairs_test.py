import csv
import gzip
import io
import json
import os
import pickle

import pytest

from longloom.datasets.pairs import open_pairs
from longloom.datasets.qa.files import PairReading
from longloom.tokenize.load import load_tokenizer

PAIRS = [["Who, then?", 'The "weaver";\nshe did.'], ["How many?", "12.50"], ["何色", "藍"]]


def table(*rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue().encode()


def records(*names):
    return [dict(zip(names, pair, strict=True)) for pair in PAIRS]


def lines(values):
    return "".join(json.dumps(value) + "\n" for value in values).encode()


FORMS = {
    "usual.csv": table(["id", "Answer ", " QUESTION"], *([0, a, q] for q, a in PAIRS)),
    "two.csv": table(["English", "Reply"], *PAIRS),
    "bare.csv": table(*PAIRS),
    "EXCEL.CSV": b"\xef\xbb\xbf"
    + table(["Our FAQ", ""], [], ["Q", "A"], *PAIRS, ["", ""], delimiter=";"),
    "wide.tsv": table(["mr", "ref"], *PAIRS, delimiter="\t").decode().encode("utf-16"),
    "packed.csv.gz": gzip.compress(table(["source", "target"], *PAIRS)),
    "list.json": json.dumps(records("prompt", "completion"), indent=1)
    .replace('"12.50"', "12.50")
    .encode(),
    "wrapped.json": json.dumps({"version": 1, "data": records("x", "y")}).encode(),
    "lines.json": lines({"question": q, "choice0": "", "choice1": a, "label": 1} for q, a in PAIRS),
    "lists.jsonl": lines(PAIRS),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_pairs(tmp_path, name):
    (tmp_path / name).write_bytes(FORMS[name])
    pairs = open_pairs(tmp_path)
    assert pairs.texts() == PAIRS
    assert [[load_tokenizer().to_text(ids) for ids in pairs.read(i)] for i in range(3)] == PAIRS


def test_named_fields_several_references_and_counted_skips(tool, tmp_path):
    values = [
        {"n": 1, "de": "ja", "en": ["yes", "aye"]},
        {"de": "", "en": "x"},
        {"de": "so", "en": []},
    ]
    (tmp_path / "a.jsonl").write_bytes(lines(values))
    flags = "--input", tmp_path / "a.jsonl", "--output", tmp_path / "out"
    tool("datasets.pairs", *flags).refused("line 1", "--source_field")
    tool("datasets.pairs", *flags, "--source_field=dee").refused("Did you mean de?")
    result = tool("datasets.pairs", *flags, "--source_field=de", "--target_field=en")
    assert "2 skipped for an empty side" in result.err and "a.jsonl, line 2" in result.err
    report = json.loads(tool("datasets.inspect", "--input", tmp_path / "out").out)
    assert (report["pairs"], report["sources"]) == (2, 1)
    assert report["examples"][1] == {"source": "ja", "target": "aye"}
    (tmp_path / "out" / "texts.jsonl").write_text('["ja", "no"]\n')
    tool("datasets.inspect", "--input", tmp_path / "out").refused("texts.jsonl", "damaged")


def test_tagged_files(tmp_path):
    for name, text in enumerate(["q<|SEP|>a\n", "no tag", "r<|SEP|>b<|SEP|>c", "<|SEP|>a"]):
        (tmp_path / f"{name}.txt").write_text(text)
    pairs = open_pairs(tmp_path)
    assert pairs.texts() == [["q", "a\n"], ["r", "b"]]
    notices = pairs.notices.values()
    assert [(n["count"], n["first"][-5:]) for n in notices] == [(1, f"{i}.txt") for i in (1, 2, 3)]


def test_the_most_typical_sentence_is_the_summary(tmp_path):
    (tmp_path / "a.txt").write_text("aaxy.ab.bbzw,q. tail")
    (tmp_path / "b.txt").write_text("One sentence.")
    pairs = open_pairs(tmp_path, reading=PairReading(pseudo_summary=True))
    assert pairs.texts() == [["aaxy.bbzw,q.", "ab."]]
    assert len(pairs.notices) == 2


def test_gpt2_japanese_pickles(tmp_path):
    (tmp_path / "p_0.pkl").write_bytes(
        pickle.dumps([([99], [100, 1]), [[99], []], [[1, 99], [99]]])
    )
    (tmp_path / "p_1.pkl").write_bytes(pickle.dumps([]))
    pairs = open_pairs(tmp_path / "*.pkl", load_tokenizer())
    assert (pairs.texts(), pairs.lengths.tolist()) == ([["a", "b"]], [[1, 1]])
    assert len(pairs.notices) == 2


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.pkl", pickle.dumps([os.getcwd]), ["would run"]),
        ("a.pkl", pickle.dumps([([999], [2])]), ["pair 1", "999"]),
        ("a.pkl", pickle.dumps([("q", "a")]), ["pair 1", "lists of ids"]),
        ("a.csv", b"", ["no pairs"]),
        ("a.csv", b"q,a\nx,y\nx,y,z\n", ["line 3", "3 cells"]),
        ("a.csv", b'q,a\nx,"open\ny,z\n', ["quotes"]),
        ("a.csv", b"q,a\nx,caf\xe9\n", ["line 2", "--encoding"]),
        ("a.jsonl", b'{"q": "x", "a": "y"}\n{"q": \n', ["not valid JSON"]),
        ("a.json", b'[{"q": "x", "a": {"b": 1}}]', ["record 1", "must be text"]),
        ("a.txt", b"no tag", ["no pairs", "--split_tag"]),
    ],
)
def test_bad_files_are_refused_and_leave_nothing(tool, tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    flags = "--input", tmp_path / name, "--output", tmp_path / "out", "--tokenizer=bytes"
    tool("datasets.pairs", *flags).refused(name, *words)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_an_empty_glob_is_refused(tool, tmp_path):
    tool("datasets.pairs", "--input", tmp_path / "*.pkl", "--output=out").refused("*.pkl")


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        (
            "e2e/testset_w_refs.csv",
            4693,
            "A coffee shop in the city centre area called Blue Spice.",
        ),
        ("jcommonsenseqa/valid-v1.3.json", 1119, "マザーボード"),
        ("webquestions/val.json", None, "Bahamian dollar"),
    ],
)
def test_real_files_need_no_flag(data, name, count, first):
    path = data / "qa" / name
    count = count or sum(len(record["answers"]) for record in json.loads(path.read_text()))
    texts = open_pairs(path).texts()
    assert (len(texts), texts[0][1]) == (count, first)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_spaces_after_commas_belong_to_no_cell(tmp_path, name):
    (tmp_path / name).write_text('question, answer\nwarp?, "along, mostly"\n')
    assert open_pairs(tmp_path).texts() == [["warp?", "along, mostly"]]
