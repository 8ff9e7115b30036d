import json

from longloom.tokenize.load import load_tokenizer
from tests.support.texts import prose, write_documents

TEXT = prose(2000) + "糸を紡ぐ、“布”を織る, € <b>\n" * 50


def learn(tool, folder, *flags):
    source, output = write_documents(folder / "text", [TEXT]), folder / "v" / "swe.txt"
    return tool("tokenize.train", "--kind=swe", "--input", source, "--output", output, *flags)


def test_a_learned_vocabulary_compresses_and_round_trips(tool, tmp_path):
    assert learn(tool, tmp_path, "--vocab_size=360").status == 0
    lines = (tmp_path / "v" / "swe.txt").read_text().split("\n")
    assert len(lines) == len(set(lines)) == 360
    assert (lines[-7], lines[-2], lines[-1]) == (
        "<|startoftext|>",
        "<|segmenter|>",
        "<|endoftext|>",
    )
    tokenizer = load_tokenizer(tmp_path / "v" / "swe.txt")
    assert len(tokenizer.encode(TEXT)) < 0.6 * len(TEXT)
    for text in (TEXT, "未知の字 😀"):
        assert tokenizer.to_text(tokenizer.encode(text)) == text


def test_the_emoji_table_goes_with_the_vocabulary(tool, tmp_path):
    table = {"emoji": {"😃": "<|emoji1|>"}, "emoji_inv": {"<|emoji1|>": "😀"}}
    (tmp_path / "faces.json").write_text(json.dumps(table))
    assert "has only" in learn(tool, tmp_path, "--emoji", tmp_path / "faces.json").err
    tokenizer = load_tokenizer(tmp_path / "v" / "swe.txt")
    assert tokenizer.to_text(tokenizer.encode("😃")) == "😀"


def test_too_small_a_vocabulary_is_refused(tool, tmp_path):
    learn(tool, tmp_path, "--vocab_size=100").refused("--vocab_size 100")
