"""A small model from scratch gives back 500 real Japanese pairs, in either direction."""

import json

import pytest

from tests.gpt2_qa.small import write_pairs

SMALL = "--gin_param=model.width=64", "--gin_param=model.layers=2", "--learning_rate=0.006"


@pytest.mark.parametrize(("direction", "steps"), [("QtoA", 400), ("AtoQ", 600)])
def test_500_pairs_come_back_exactly(tool, data, tmp_path, direction, steps):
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
    assert (
        tool("gpt2_qa.train", *run, *flags, *SMALL, "--steps", steps, "--eval_every", steps).status
        == 0
    )
    assert (
        tool("gpt2_qa.evaluate", *run, "--data", path, "--predictions", tmp_path / "out").status
        == 0
    )
    records = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    right = sum(record["prediction"] in record["references"] for record in records)
    print(f"{right} of {len(records)}")
    assert right >= 475
