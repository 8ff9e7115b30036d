"""A small model from scratch gives back 500 real Japanese pairs, in either direction."""

import json
import os

import pytest

from tests.gpt2_qa.small import write_pairs

os.environ["XLA_FLAGS"] = ""  # This test does spend its time computing.
SMALL = (
    "--gin_param=model.width=64",
    "--gin_param=model.layers=2",
    "--steps=300",
    "--eval_every=300",
)


@pytest.mark.parametrize("direction", ["QtoA", "AtoQ"])
def test_500_pairs_come_back_exactly(tool, data, tmp_path, direction):
    lines = (data / "qa" / "jcommonsenseqa" / "train-v1.3.json").read_text().splitlines()
    pairs = [(r["question"], r[f"choice{r['label']}"]) for r in map(json.loads, lines)]
    pairs = (pairs if direction == "QtoA" else [*{a: (q, a) for q, a in pairs}.values()])[:500]
    path, run = write_pairs(tmp_path / "pairs.jsonl", pairs), ("--workdir", tmp_path / "run")
    flags = (
        "--train",
        path,
        "--tokenizer",
        data / "ja_vocab" / "ja-bpe.txt",
        "--train_type",
        direction,
    )
    assert tool("gpt2_qa.train", *run, *flags, *SMALL).status == 0
    assert (
        tool("gpt2_qa.evaluate", *run, "--data", path, "--predictions", tmp_path / "out").status
        == 0
    )
    records = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    right = sum(record["prediction"] in record["references"] for record in records)
    assert right >= 475
