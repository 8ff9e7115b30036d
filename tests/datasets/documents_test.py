import gzip
import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from longloom.common.base.errors import UserError
from longloom.datasets import documents
from longloom.datasets.store.prepare import open_dataset
from longloom.datasets.text.corpus import Corpus
from longloom.tokenize.load import load_tokenizer
from tests.support.texts import prose, write_documents


def texts_of(source, tokenizer=None):
    corpus = Corpus.whole(dataset := open_dataset(source, tokenizer))
    rows = [dataset.read(*span) for span in zip(corpus.starts, corpus.stops, strict=True)]
    assert all(row[-1] == dataset.tokenizer.end_id for row in rows)
    return [dataset.tokenizer.decode(row).decode() for row in rows]


def test_every_kind_of_file_arrives_whole_across_shards(tool, tmp_path, monkeypatch):
    monkeypatch.setattr("longloom.datasets.store.shards.SHARD_TOKENS", 100)
    texts = [prose(n, seed=n) for n in (100, 3, 50, 20)]
    source = write_documents(tmp_path / "in", texts[:1])
    (source / "1.TXT.gz").write_bytes(gzip.compress(texts[1].encode()))
    lines = "\n".join(json.dumps({"text": text}) for text in [texts[2], "", texts[3]])
    (source / "2.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    (source / "cover.png").write_bytes(b"\x89PNG")
    result = tool("datasets.documents", "--input", source, "--output", tmp_path / "out")
    assert "1 empty document" in result.err
    assert "cover.png" in result.err
    assert texts_of(tmp_path / "out") == texts
    assert len(np.load(tmp_path / "out" / "tokens-00003.npy", mmap_mode="r")) == 100
    counts = json.loads(tool("datasets.inspect", "--input", tmp_path / "out").out)
    assert (counts["documents"], counts["tokens"]) == (4, len("".join(texts).encode()))
    assert counts["examples"][-1]["start"] == texts[3]


def test_lines_keep_their_order_with_any_number_of_workers(tool, tmp_path):
    lines = [f"line {i}" for i in range(10_000)]
    source = write_documents(tmp_path / "in", ["\n".join(lines)])
    for workers in (1, 3):
        flags = ("--output", tmp_path / str(workers), "--split=line", f"--workers={workers}")
        tool("datasets.documents", "--input", source, *flags)
        assert texts_of(tmp_path / str(workers)) == lines


def test_memory_does_not_grow_with_the_input(tmp_path):
    def peak(megabytes):
        source = write_documents(tmp_path / f"in{megabytes}", ["x" * (megabytes << 20)])
        tracemalloc.start()
        documents.write_documents(source, tmp_path / f"out{megabytes}", workers=1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak(48) < 1.5 * peak(8)


def test_folders_of_the_reformer_trainer_are_read_in_its_byte_order(tmp_path):
    rows = [np.array([64, 220, 256, 198], np.int32), np.array([257, 198], np.int32)]
    np.save(tmp_path / "a-2.npy", np.array(rows, object))
    np.save(tmp_path / "b-1.npy", np.array(rows[:1]))  # Equal lengths became a matrix.
    (tmp_path / "a-config").write_text("{}")
    assert open_dataset(tmp_path).read(0, 5).tolist() == [64, 220, 256, 198, 1]
    assert texts_of(tmp_path) == ["a !\n", '"\n', "a !\n"]
    assert texts_of(tmp_path, load_tokenizer("bytes")) == texts_of(tmp_path)


def test_raw_input_is_cached_until_it_changes(tmp_path, monkeypatch):
    source = write_documents(tmp_path, ["one"])
    open_dataset(source)
    with monkeypatch.context() as patched:
        patched.delattr("longloom.datasets.store.prepare.encode_files")
        assert texts_of(source) == ["one"]
    write_documents(tmp_path, ["two"])
    assert texts_of(source) == ["two"]


@pytest.mark.parametrize(("wrong", "message"), [(70, "checksum"), (999, "id 999 is outside")])
def test_a_changed_shard_is_noticed(tool, tmp_path, wrong, message):
    documents.write_documents(write_documents(tmp_path / "in", ["text"]), tmp_path / "out")
    np.load(tmp_path / "out" / "tokens-00000.npy", mmap_mode="r+")[1] = wrong
    tool("datasets.inspect", "--input", tmp_path / "out").refused("tokens-00000.npy", message)


def test_a_dataset_is_not_read_with_another_tokenizer_or_in_part(tmp_path):
    documents.write_documents(write_documents(tmp_path / "in", ["text"]), tmp_path / "out")
    with pytest.raises(UserError, match="bytes-gpt2"):
        open_dataset(tmp_path / "out", load_tokenizer("bytes-gpt2"))
    with pytest.raises(UserError, match="part of the dataset"):
        open_dataset(tmp_path)


def test_mistakes_are_refused_and_write_nothing(tool, tmp_path):
    def write(source):
        return tool("datasets.documents", "--input", source, "--output", tmp_path / "out")

    write(tmp_path / "nowhere").refused("nowhere", "does not exist")
    write(tmp_path).refused("empty")
    write(write_documents(tmp_path / "blank", [""])).refused("empty")
    (tmp_path / "a.jsonl").write_text('{"text": "fine"}\n{"txt": "lost"}\n')
    write(tmp_path / "a.jsonl").refused("a.jsonl, line 2")
    np.save(tmp_path / "ids.npy", np.array([5, 300]))
    write(tmp_path / "ids.npy").refused("id 300", "258")
    assert not list(tmp_path.glob("*out*"))


def test_the_tools_do_not_import_jax():
    code = "import sys, longloom.datasets.inspect; print(*sys.modules)"
    assert b"jax" not in subprocess.check_output([sys.executable, "-P", "-c", code]).split()
