"""Datasets that several jobs write."""

import json
import shutil

import pytest

from longloom.common.base.errors import UserError
from longloom.datasets.pairs import open_pairs
from longloom.datasets.store.prepare import open_dataset
from longloom.datasets.text.corpus import Corpus
from tests.support.texts import prose, write_documents

TEXTS = [prose(40 + i, seed=i) for i in range(7)]


def write(tool, writer, source, output, *flags):
    for i in range(3):
        given = "--input", source, "--output", output, f"--shard={i}/3", *flags
        assert (result := tool(f"datasets.{writer}", *given)).status == 0, result.err
    return output


@pytest.mark.parametrize("one_file", [False, True])
def test_shards_hold_each_document_once(tool, tmp_path, one_file):
    source = write_documents(tmp_path / "text", TEXTS)
    if one_file:
        source = tmp_path / "all.jsonl"
        source.write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    dataset = open_dataset(output := write(tool, "documents", source, tmp_path / "data"))
    spans = zip(Corpus.whole(dataset).starts, dataset.ends - 1, strict=True)
    assert sorted(dataset.tokenizer.to_text(dataset.read(*span)) for span in spans) == sorted(TEXTS)

    again = "datasets.documents", "--input", source, "--output", output
    tool(*again, "--shard=1/3").refused("already exists")
    tool(*again, "--shard=1/2").refused("no part of 2 shards")
    tool(*again, "--shard=3/3").refused("from 0 to N - 1")
    shutil.rmtree(output / "shard-00001-of-00003")
    with pytest.raises(UserError, match=r"lacks 1 shard\(s\): 1/3"):
        open_dataset(output)
    assert "lacks 1 shard" in tool("datasets.inspect", "--input", output).err
    assert tool(*again, "--shard=1/3", "--tokenizer=bytes-t5").status == 0
    tool("datasets.inspect", "--input", output).refused("different tokenizers")


def test_shards_hold_each_pair_once(tool, tmp_path):
    pairs = [[f"q {i}", f"a {i}"] for i in range(8)]
    (table := tmp_path / "a.csv").write_text("q,a\nempty,\n" + "\n".join(map(",".join, pairs)))
    store = open_pairs(write(tool, "pairs", table, tmp_path / "data"))
    decoded = [[store.shards.tokenizer.to_text(x) for x in store.read(i)] for i in range(8)]
    assert sorted(decoded) == sorted(store.texts()) == pairs
    assert [notice["count"] for notice in store.notices.values()] == [1]


def test_shards_of_records_agree_on_the_classes(tool, tmp_path):
    for name, texts in (("one", TEXTS[:1]), ("two", TEXTS[1:])):
        write_documents(tmp_path / "text" / name, texts)
    flags = "--mode=lm", "--num_context=32"
    write(tool, "records", tmp_path / "text", tmp_path / "parts", *flags)
    tool("datasets.records", "--input", tmp_path / "text", "--output", tmp_path / "whole", *flags)
    parts, whole = (
        json.loads(tool("datasets.inspect", "--input", tmp_path / x).out)
        for x in ("parts", "whole")
    )
    assert (parts["classes"], parts["labels"]) == (whole["classes"], whole["labels"])


@pytest.mark.parametrize("writer", ["documents", "pairs", "records"])
def test_a_writer_that_fails_leaves_nothing_and_none_overwrites(tool, tmp_path, writer):
    source = write_documents(tmp_path / "text", ["warp<|SEP|>weft", "loom<|SEP|>shed"])
    tool(f"datasets.{writer}", "--input", source, "--output", source).refused("already exists")
    (source / "0001.txt").write_bytes(b"caf\xe9 au lait")
    result = tool(f"datasets.{writer}", "--input", source, "--output", tmp_path / "data")
    result.refused("0001.txt", "--encoding windows-1252")
    assert [path.name for path in tmp_path.iterdir()] == ["text"]
