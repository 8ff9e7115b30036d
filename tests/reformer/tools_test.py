"""The tools as a user chains them, on the `tiny` preset."""

import json
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from longloom.reformer.load import load
from longloom.reformer.presets import preset
from longloom.reformer.train import train
from tests.support.texts import prose, write_documents

TEXT = prose(3000)
STEPS = 60
SETTINGS = {"model.dropout": 0.1, "model.stored_tokens": 1024, "data.sequence_length": 100}
TINY = ["--preset=tiny", *(f"--gin_param={name}={value}" for name, value in SETTINGS.items())]


def losses(run):
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [row["loss"] for row in rows if row["split"] == "train"]


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return write_documents(tmp_path_factory.mktemp("text"), [TEXT])


@pytest.fixture(scope="module")
def run(tmp_path_factory, text):
    config = preset("tiny", SETTINGS | {"training.steps": STEPS})
    return train(config, data=text, workdir=tmp_path_factory.mktemp("run")).workdir


def test_an_interrupted_process_resumes_to_the_same_weights(tool, run, text, tmp_path):
    flags = [*TINY, f"--steps={STEPS}", f"--train={text}", f"--workdir={tmp_path}"]
    command = [sys.executable, "-P", "-m", "longloom.reformer.train", *flags, "--save_every=1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (tmp_path / "checkpoints" / "1").exists():
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert "The same command resumes" in process.communicate()[1]
    assert process.returncode == 130
    assert 0 < len(losses(tmp_path)) < STEPS

    out = tool("reformer.train", *flags).out

    assert all(words in out for words in ("bits per byte", "Sample", "generate", str(tmp_path)))
    assert losses(tmp_path) == losses(run)
    resumed, whole = (load(folder, checkpoint="last").parameters for folder in (tmp_path, run))
    np.testing.assert_equal(resumed, whole)


def test_a_moved_run_evaluates_every_byte_and_has_learned(tool, run, tmp_path):
    moved = shutil.copytree(run, tmp_path / "moved")
    data = write_documents(tmp_path / "data", texts := [prose(200, seed=1), "a"])
    result = tool("reformer.evaluate", "--workdir", moved, "--data", data)
    metrics, data_bytes = json.loads(result.out), np.frombuffer("".join(texts).encode(), np.uint8)
    shares = np.unique(data_bytes, return_counts=True)[1] / len(data_bytes)
    assert metrics["tokens"] == metrics["bytes"] == len(data_bytes)
    assert metrics["bits_per_byte"] < -0.8 * (shares * np.log2(shares)).sum()
    assert "trax" not in result.err

    flags = ("--dtype=bfloat16", "--mesh=data=1", "--gin_param=model.lsh_mode='trax'")
    other = tool("reformer.evaluate", "--workdir", moved, "--data", data, *flags)
    assert json.loads(other.out)["loss"] == pytest.approx(metrics["loss"], rel=0.05)
    assert "not a true code length" in other.err


def test_generate_reads_prompts_and_repeats_itself(tool, run):
    flags = ("reformer.generate", "--workdir", run, "--max_tokens=20", "--samples=2")
    lines = tool(*flags, "--jsonl", stdin=b"the warp \r\nloom\n").out.splitlines()
    records = [json.loads(line) for line in lines]
    assert [record["prompt"] for record in records] == ["the warp "] * 2 + ["loom"] * 2
    printed = "---\n".join(record["prompt"] + record["text"] + "\n" for record in records)
    assert tool(*flags, stdin=b"the warp \nloom").out == printed


def test_sentencepiece_bfloat16_crops_and_growing_rows_train(tool, text, tmp_path):
    tool("tokenize.train", "--input", text, "--output", tmp_path / "v", "--vocab_size=300")
    tool(
        "datasets.documents",
        "--input",
        text,
        "--output",
        tmp_path / "d",
        "--tokenizer",
        tmp_path / "v",
    )
    changes = ["data.packing='cropped'", "data.short_share=0.5", "data.short_length=50"]
    flags = [*TINY, *(f"--gin_param={change}" for change in changes), "--dtype=bfloat16"]
    assert tool(
        "reformer.train", *flags, "--train", tmp_path / "d", "--workdir", tmp_path / "r"
    ).out
    rows = map(json.loads, (tmp_path / "r" / "metrics.jsonl").read_text().splitlines())
    assert [r["tokens"] for r in rows if r["split"] == "train"] == [32 * 49] * 10 + [4 * 98] * 10
    assert losses(tmp_path / "r")[-1] < losses(tmp_path / "r")[0] - 1
    assert load(tmp_path / "r").parameters["embedding"].shape[0] == 300
    flags = ["--train", tmp_path / "d", "--gin_param=ReformerLM.vocab_size=258"]
    tool("reformer.train", *flags).refused(300, 258, "vocabulary")


def test_a_dry_run_reports_and_writes_nothing(tool, text, tmp_path):
    result = tool(
        "reformer.train", *TINY, "--train", text, "--workdir", tmp_path / "r", "--dry_run"
    )
    report = json.loads(result.out)
    assert report["config"]["data.sequence_length"] == 100
    assert report["memory_bytes_per_device"] > 12 * report["parameters"] > 0
    assert not (tmp_path / "r").exists()


def test_mistakes_end_with_status_2_and_their_cause(tool, run, text, tmp_path):
    def training(*flags):
        return tool("reformer.train", "--preset=tiny", "--workdir", tmp_path / "new", *flags)

    training("--train", write_documents(tmp_path / "blank", [""])).refused("blank", "empty")
    training("--train", tmp_path / "nowhere").refused("nowhere", "does not exist")
    np.save(tmp_path / "ids.npy", np.array([np.arange(2, 9), np.array([5, 999])], object))
    training("--train", tmp_path / "ids.npy").refused("ids.npy", "id 999", "vocabulary")
    training("--sequence_length=4097").refused("4097", "position table of 4096")
    training("--gin_param=model.widht=8").refused("model.widht", "model.width")
    assert not (tmp_path / "new").exists()

    shutil.copytree(run, tmp_path / "bare", ignore=shutil.ignore_patterns("checkpoints"))
    for folder in ("bare", "blank", "nowhere"):
        tool("reformer.generate", "--workdir", tmp_path / folder).refused(folder, "no checkpoint")
    generating = ("reformer.generate", "--workdir", run)
    tool(*generating).refused("empty")
    tool(*generating, "--checkpoint=1").refused("--checkpoint 1", STEPS)
    tool(*generating, "--prompt=a", "--max_tokens=4096").refused("position table")
    other = write_documents(tmp_path / "other", [prose(3000, seed=1)])
    tool("reformer.train", *TINY, "--train", other, "--workdir", run).refused("train was")
