"""The main job on real books: rows of 65,536 tokens, in processes as a user starts them."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest


def start(tool, *flags):
    command = [sys.executable, "-P", "-m", f"longloom.reformer.{tool}", *map(str, flags)]
    environment = os.environ | {"XLA_FLAGS": ""}
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)


def output(process):
    with process:
        printed = process.communicate()[0]
    assert process.returncode == 0
    return printed


def test_the_book_preset_trains_resumes_evaluates_and_samples(data, tmp_path):
    books = data / "books"
    metrics = (run := tmp_path / "run") / "metrics.jsonl"
    flags = [
        "--preset=book",
        "--sequence_length=65536",
        "--train",
        books / "train",
        "--workdir",
        run,
    ]
    flags += [
        "--steps=5",
        "--eval_every=5",
        "--gin_param=schedule.warmup_steps=0",
        "--learning_rate=0.002",
    ]
    with start("train", *flags) as process:
        while process.poll() is None and not (metrics.exists() and metrics.read_text()):
            time.sleep(0.1)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 143
    assert "Sample" in output(start("train", *flags))
    rows = [json.loads(line) for line in metrics.read_text().splitlines()]
    assert [(row["step"], row["tokens"]) for row in rows[:-1]] == [(i, 65_536) for i in range(1, 6)]

    book = books / "test" / "treasure_island.txt"
    metrics = json.loads(output(start("evaluate", "--workdir", run, "--data", book)))
    assert metrics["tokens"] == book.stat().st_size
    assert metrics["loss"] == pytest.approx(rows[-1]["loss"], rel=0.05)
    assert metrics["loss"] < rows[0]["loss"] - 1
    assert output(start("generate", "--workdir", run, "--prompt=It was")).startswith("It was")
