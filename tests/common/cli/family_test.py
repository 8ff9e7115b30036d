"""One `Family` gives a new model every tool."""

import dataclasses
import json
import sys
from pathlib import Path

import numpy as np
import pytest

from longloom.common.cli.evaluate import run_evaluate
from longloom.common.cli.generate import run_generate
from longloom.common.cli.train import run_train
from longloom.common.runs.run_folder import RunFolder
from longloom.common.training.presets import Presets
from tests.common.cli import toy
from tests.support.texts import write_documents

TEXT = "abcdefg" * 60


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_documents(tmp_path / "text", [TEXT, TEXT[1:], TEXT[2:]])

    def run_tool(name, *flags, family=toy.TOY):
        monkeypatch.setattr(sys, "argv", [name, *flags])
        if name == "train":
            run_train(family, family.train, "Trains.")
        else:
            {"evaluate": run_evaluate, "generate": run_generate}[name](family, "Runs.")
        return capsys.readouterr()

    return run_tool


def test_a_sixth_model_trains_resumes_evaluates_and_generates(run):
    assert len(Path(toy.__file__).read_text().splitlines()) < 150
    run("train", "--train=text", "--workdir=whole", "--steps=40")
    run("train", "--train=text", "--workdir=parts", "--steps=15")
    assert (
        "Resuming from step 15" in run("train", "--train=text", "--workdir=parts", "--steps=40").err
    )
    np.testing.assert_equal(*(RunFolder(x).checkpoints.parameters(40) for x in ("whole", "parts")))
    metrics = json.loads(run("evaluate", "--workdir=parts", "--data=text").out)
    assert metrics["tokens"] == 3 * len(TEXT) - 3
    assert metrics["bits_per_byte"] < 0.1
    flags = "--workdir=parts", "--prompt=abc", "--max_tokens=9", "--temperature=0"
    assert run("generate", *flags).out == TEXT[:12] + "\n"


def test_a_command_finds_its_run_after_a_setting_was_added(run):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Later(toy.ToyConfig):
        novelty: int = 0

    run("train", "--train=text", "--steps=2")
    later = dataclasses.replace(toy.TOY, presets=Presets("toy", Later, toy.PRESETS), conclude=id)
    assert "Resuming from step 2" in run("train", "--train=text", "--steps=3", family=later).err
    other = run("train", "--train=text", "--steps=3", "--gin_param=novelty=1", family=later)
    assert "Resuming" not in other.err
    assert len(list(Path("runs").iterdir())) == 2


def test_a_command_tells_runs_from_different_weights_apart(run):
    for seed in "12":
        run("train", "--train=text", "--steps=1", f"--seed={seed}", f"--workdir={seed}")
    flags = "--train=text", "--preset=default", "--steps=1"
    resumed = ["Resuming" in run("train", *flags, f"--init_from={x}").err for x in "121"]
    assert resumed == [False, False, True]


def test_weights_from_an_earlier_preset_still_start_a_run(run, monkeypatch):
    run("train", "--train=text", "--steps=1", "--workdir=old")
    monkeypatch.setattr(toy.PRESETS, "history", lambda: {"default": [toy.DEFAULT]})
    monkeypatch.setitem(toy.PRESETS, "default", toy.DEFAULT | {"model.vocab_size": 300})
    flags = "--train=text", "--steps=1", "--preset=default", "--workdir=new"
    assert "earlier shape" in run("train", *flags, "--init_from=old").err
    assert RunFolder("new").checkpoints.parameters(1)["logits"].shape == (258, 258)
