import io
import json
import subprocess
import sys

import pytest
import sentencepiece
from hypothesis import example, given
from hypothesis import strategies as st

from longloom.tokenize.load import load_tokenizer
from longloom.tokenize.train import train_tokenizer
from tests.support.texts import prose, write_documents

AWKWARD = "\ufeff  two  spaces\t\r\n\n \u2581 </s> <unk> <0x41> \x00 \ufb01 \U0001f9f5 "


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocabulary")
    train_tokenizer(write_documents(folder, [prose(3000)]), folder / "v.model", vocab_size=320)
    return folder / "v.model"


@pytest.fixture(scope="module", params=["bytes", "bytes-gpt2", "sentencepiece"])
def name(request, vocabulary):
    return vocabulary if request.param == "sentencepiece" else request.param


@given(data=st.binary() | st.text().map(str.encode))
@example(data=bytes(range(256)))
@example(data=AWKWARD.encode())
def test_any_bytes_round_trip_without_control_ids(name, data):
    tokenizer = load_tokenizer(name)
    ids = tokenizer.encode(data)
    assert tokenizer.decode(ids) == data
    assert tokenizer.count_bytes(ids) == len(data)
    assert (ids > 1).all()


@pytest.mark.parametrize("name", ["bytes", "bytes-gpt2", "bytes-t5", "bytes-raw"])
def test_the_end_token_may_be_sampled_and_other_padding_may_not(name):
    tokenizer = load_tokenizer(name)
    assert set(tokenizer.barred_ids) == {0} - {tokenizer.end_id}


def test_byte_orders():
    assert load_tokenizer("bytes-raw").encode(b"\x00a").tolist() == [0, 97]
    assert load_tokenizer("bytes-t5").encode(b"\x00a").tolist() == [3, 100]
    assert load_tokenizer("bytes").encode(b"\x00a\xff").tolist() == [2, 99, 257]
    assert load_tokenizer("bytes-gpt2").encode('a\n !"').tolist() == [64, 198, 220, 256, 257]


def test_sentencepiece_agrees_with_its_library_and_compresses(vocabulary):
    text, library = prose(200, seed=1), sentencepiece.SentencePieceProcessor(str(vocabulary))
    ids = load_tokenizer(vocabulary).encode(text).tolist()
    assert ids == library.encode(text)
    assert len(ids) < len(text) / 2


def test_a_saved_tokenizer_loads_as_itself(name, tmp_path):
    load_tokenizer(name).save(tmp_path / "tokenizer")
    assert load_tokenizer(tmp_path).fingerprint == load_tokenizer(name).fingerprint


def test_the_tools_round_trip(tool, name):
    data = AWKWARD.encode() + b"\xff"
    ids = tool("tokenize.encode", "--tokenizer", name, stdin=data).data
    assert tool("tokenize.decode", "--tokenizer", name, stdin=ids).data == data
    record = {"id": 7, "text": AWKWARD}
    line = tool(
        "tokenize.encode", "--tokenizer", name, "--jsonl", stdin=json.dumps(record).encode()
    )
    back = tool("tokenize.decode", "--tokenizer", name, "--jsonl", stdin=line.data)
    assert json.loads(back.out) == record


def test_a_lossy_vocabulary_draws_a_warning(tool, tmp_path):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(prose(500).splitlines()), model_writer=model, vocab_size=30
    )
    (tmp_path / "v.model").write_bytes(model.getvalue())
    assert "round-trip" in tool("tokenize.encode", "--tokenizer", tmp_path / "v.model").err


def test_mistakes_are_refused(tool, tmp_path, vocabulary):
    tool("tokenize.decode", stdin=b"99\n258").refused("line 2", "258", "vocabulary")
    tool("tokenize.decode", stdin=b"-1").refused("-1", "vocabulary")
    tool("tokenize.decode", stdin=b"9" * 30).refused("vocabulary")
    tool("tokenize.decode", stdin=b"ten").refused("ten")
    tool("tokenize.encode", "--jsonl", stdin=b'{"txt": ""}').refused("line 1", "text")
    tool("tokenize.encode", "--tokenizer=nowhere").refused("nowhere")
    empty = write_documents(tmp_path, ["\n"])
    tool("tokenize.train", "--input", empty, "--output", tmp_path / "v").refused("empty")
    tool("tokenize.train", "--input", empty, "--output", vocabulary).refused("exists")
    tool("tokenize.encode", "--tokenizer", empty / "0000.txt").refused("not a SentencePiece")


def test_a_small_text_gives_a_smaller_vocabulary_and_says_so(tool, tmp_path):
    text = write_documents(tmp_path, ["ab ab"])
    assert "only" in tool("tokenize.train", "--input", text, "--output", tmp_path / "v").err
    assert load_tokenizer(tmp_path / "v").vocab_size < 300


def test_the_tools_do_not_import_jax():
    code = "import sys, longloom.tokenize.train, longloom.tokenize.encode; print(*sys.modules)"
    assert b"jax" not in subprocess.check_output([sys.executable, "-P", "-c", code]).split()
