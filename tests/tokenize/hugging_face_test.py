import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from longloom.tokenize.load import load_tokenizer
from tests.support.byte_pairs import write_byte_pairs


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_byte_pairs(tmp_path_factory.mktemp("bpe"))


@given(text=st.text(st.characters(codec="utf-8")))
@example(text=" we  loom\0<|endoftext|>\r\n")
def test_byte_level_text_round_trips_and_forges_nothing(folder, text):
    tokenizer = load_tokenizer(folder)
    ids = tokenizer.encode(text)
    assert tokenizer.decode(ids) == text.encode()
    assert tokenizer.end_id not in ids


def test_merges_and_typed_tags(tool, folder, tmp_path):
    load_tokenizer(folder).save(tmp_path)
    result = tool("tokenize.encode", "--tokenizer", tmp_path, stdin=b"loo we<|endoftext|>")
    assert result.out == "259 257 260\n"


@pytest.mark.parametrize("end", ["</s>", "unnamed"])
def test_another_kind_of_model(tmp_path, end):
    pieces = ["<unk>", end, "\u2581", "\u2581warp", "\u2581we", "ft", *"</s>"]
    spaces = {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": "always"}
    model = {"type": "Unigram", "unk_id": 0, "vocab": [[piece, -1.0] for piece in pieces]}
    parts = {"version": "1.0", "pre_tokenizer": spaces, "decoder": spaces, "model": model}
    (tmp_path / "t.json").write_text(json.dumps(parts))
    tokenizer = load_tokenizer(tmp_path / "t.json")
    assert tokenizer.encode("warp weft").tolist() == [3, 4, 5]
    assert (tokenizer.to_text([3, 4, 5]), tokenizer.decode([4, 5])) == ("warp weft", b" weft")
    assert tokenizer.end_id == (1 if end == "</s>" else 10)
    assert tokenizer.end_id not in tokenizer.encode("warp</s>")


def test_mistakes(tool, tmp_path):
    (tmp_path / "t.json").write_text("{}")
    tool("tokenize.encode", "--tokenizer", tmp_path / "t.json").refused("t.json", "not a valid")
    tool("tokenize.encode", "--tokenizer", "nobody/nothing").refused("nobody/nothing", "Hub")
