"""The published vocabularies against the originals' output, and against a plain reading of them."""

import functools
import json
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from longloom.tokenize.japanese import cleaning
from longloom.tokenize.japanese.rewriting import MARKS
from longloom.tokenize.load import load_tokenizer

FILES = {"bpe": "ja-bpe.txt", "swe36k": "ja-swe36k.txt"}
SENTENCE = "今日は日曜焼き肉定食をたべる"


@pytest.fixture(scope="module")
def published(data):
    return functools.cache(
        lambda name, **options: load_tokenizer(data / "ja_vocab" / FILES[name], **options)
    )


@pytest.mark.parametrize("clean", ["", "_clean"])
@pytest.mark.parametrize("name", FILES)
def test_every_golden_line_through_the_tools(tool, data, name, clean):
    golden = (data / "ja_vocab" / f"golden_{name}{clean}.jsonl").read_bytes()
    records = [json.loads(line) for line in golden.splitlines()]
    flags = ["--tokenizer", data / "ja_vocab" / FILES[name], "--jsonl", *["--clean"] * bool(clean)]
    for action, ours, theirs in [("encode", "ids", "ids"), ("decode", "text", "decoded")]:
        lines = tool(f"tokenize.{action}", *flags, stdin=golden).out.splitlines()
        assert [json.loads(line)[ours] for line in lines] == [record[theirs] for record in records]
    assert len(records) > 20


@pytest.mark.parametrize(
    ("name", "text", "ids"),
    [
        ("bpe", SENTENCE, [205, 17450, 3201, 17661, 15707, 16960, 6301, 7961, 1132]),
        ("swe36k", SENTENCE, [668, 30647, 4281, 31395, 30628, 32520, 12771, 30691, 18147, 30659]),
        ("swe36k", "ている", [2, 30659]),
        ("swe36k", "\u3007", [35502]),
        ("swe36k", "森永\U000e0101", [24619]),
        ("swe36k", "慶応,慶應", [17750, 35593, 17750]),
        ("swe36k", "👍🏽", [35733, 35978, 35897, 35881, 35927]),
        ("swe36k", "🇺🇦🇺🇸", [35978, 35897, 35873, 35924, 35730, 35978, 35897, 35873, 35922]),
        ("swe36k", "\u2bff\u2c00\xa0", [35725, 35964, 35914, 35866, 35932, 35898]),
    ],
)
def test_known_ids(published, name, text, ids):
    assert published(name).encode(text).tolist() == ids


def test_bytes(published):
    tokenizer = published("bpe", read_tags=True)
    assert len(tokenizer.encode("<|byte255|>")) == 11
    assert tokenizer.to_text([20317 + byte for byte in (227, 129, 130)]) == "あ"
    assert tokenizer.to_text([20317 + 227, *tokenizer.encode("あ")]) == "\ufffdあ"


def test_swe_takes_the_smallest_id_all_through_a_story(published, data):
    lines = (data / "ja_vocab" / FILES["swe36k"]).read_text().split("\n")
    ids = {spelling: i for i, line in enumerate(lines) for spelling in line.split(",")}
    story = (data / "ja" / "dazai_osamu" / "hashire_merosu.txt").read_text() + "あ" * 99
    text, expected = "".join(c for c in story if c in ids and c not in "\u2014\u2212"), []
    found = published("swe36k").encode(text).tolist()
    while text:
        best, shorter = min((ids[text[:n]], -n) for n in (1, 2, 3) if text[:n] in ids)
        text, expected = text[-shorter:], [*expected, best]
    assert found == expected


@given(text=st.text(st.characters(codec="utf-8", exclude_characters="\u3000\r\u2014\u2212")))
@example(text="a\0b\0 <SP> <|byte0|><|endoftext|>\n\t<|emoji1|>")
def test_bpe_round_trips_and_forges_nothing(published, text):
    tokenizer = published("bpe")
    ids = tokenizer.encode(text)
    has_emoji = ((ids >= 20305) & (ids <= 20316)).any()
    assert tokenizer.to_text(ids) == text or (has_emoji and not text.isascii())
    assert {20317, 20572}.isdisjoint(ids.tolist())


def test_typed_tags_are_control_tokens_only_on_request(tool, data, published):
    assert published("bpe", read_tags=True).encode("\0<|endoftext|>").tolist() == [20317, 20572]
    flags = "--tokenizer", data / "ja_vocab" / FILES["swe36k"], "--noread_tags"
    ids = tool("tokenize.encode", *flags, stdin=b"<|segmenter|><|separator|>").out.split()
    assert max(map(int, ids)) < 35715


NUMBER = r"(0|[1-9]\d*|[1-9]\d{0,2}(,\d{3})+)*"
PLAIN_RULES = {
    "<EMAIL>": r"[A-Za-z0-9._+]*@[-_A-Za-z0-9]+(\.[A-Za-z]+)*",
    "<TEL>": r"\(?[0-9]{2,4}[-()]?[0-9]{2,4}[-)]?[0-9]{3,4}",
    "<PRICE>": rf"({NUMBER}億)*({NUMBER}万)*({NUMBER}千)*{NUMBER}((千|万|千万)?(円|ドル))+(\+tax)*",
}
PARTS = [*"0019,,億万千円円a.@", "\uff11", "ドル", "+tax", ",000", "12"]


@settings(max_examples=1500)
@given(text=st.lists(st.sampled_from(PARTS), max_size=9).map("".join))
@example(text="1234,567円 \uff1101,000,0009万千万円 3千2万1億円 0,000円 a@b.c1x@d")
def test_cleaning_finds_what_the_plain_expressions_find(text):
    expected = text
    for tag, pattern in PLAIN_RULES.items():
        expected = re.sub(pattern, MARKS[tag], expected)
    assert cleaning.clean(text, swe=True, read_tags=False) == expected


@pytest.mark.parametrize("unit", ["1\uff11", "a", "2020/", "\uff11万"])
def test_cleaning_ends_on_long_runs(published, unit):
    """The plain expressions would run for hours or for ever, and so past Bazel's timeout."""
    assert published("swe36k", clean=True).encode(unit * 100_000 + "と円")[-1] == 35722


def test_a_vocabulary_saved_on_windows_keeps_its_ids(published, data, tmp_path):
    text = (data / "ja_vocab" / FILES["bpe"]).read_text()
    (tmp_path / "v.txt").write_text(text + "\n", encoding="utf-8-sig", newline="\r\n")
    tokenizer = load_tokenizer(tmp_path / "v.txt", emoji=data / "ja_vocab" / "emoji.json")
    assert tokenizer.fingerprint == published("bpe").fingerprint


def test_a_stored_tokenizer_keeps_emoji_and_cleaning_but_reads_no_tags(published, tmp_path):
    published("bpe", clean=True, read_tags=True).save(tmp_path)
    tokenizer = load_tokenizer(tmp_path)
    assert tokenizer.to_text(tokenizer.encode("😃100円")) == "😀<PRICE>"
    assert tokenizer.end_id not in tokenizer.encode("<|endoftext|>")


def test_mistakes(tool, data, tmp_path):
    vocabulary = data / "ja_vocab" / FILES["bpe"]
    (tmp_path / "cut.txt").write_bytes(vocabulary.read_bytes()[:-200])
    (tmp_path / "list.json").write_text("[]")
    tool("tokenize.encode", "--tokenizer", tmp_path / "cut.txt").refused("cut.txt", "lacks")
    flags = "--tokenizer", vocabulary
    tool("tokenize.encode", *flags, "--emoji", tmp_path / "list.json").refused("list.json")
    tool("tokenize.encode", *flags, stdin=b"\xff").refused("UTF-8")
    tool("tokenize.decode", *flags, stdin=b"-1").refused("-1")
    tool("tokenize.encode", "--clean").refused("--clean")
