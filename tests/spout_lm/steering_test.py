"""Training: the spout steers, frozen weights stay, and a run resumes exactly."""

import json

import numpy as np
import pytest

from longloom.common.hardware import Hardware
from longloom.common.language.generation import generate
from longloom.common.language.sampling import Sampling
from longloom.common.runs.stored_arrays import read_arrays
from longloom.spout_lm.evaluate import evaluate
from longloom.spout_lm.family import SPOUT_LM
from longloom.spout_lm.load import load
from longloom.spout_lm.presets import preset
from longloom.spout_lm.train import train
from tests.spout_lm.small import last_weights, logged, write_classes, write_run
from tests.support.texts import write_documents

ENDINGS = {"day": "sun shines.\n", "night": "owl hunts mice.\n"}
NOISY = {"model.spout": "half_onehot", "model.jitter": 0.2, "data.mode": "hybrid"}
NOISY |= {"schedule.factors": "constant", "training.steps": 6}


@pytest.mark.parametrize(("spout", "follows"), [("onehot", 2), ("none", 1)])
def test_a_tiny_model_follows_its_class_and_stops(tmp_path, spout, follows):
    for name, ending in ENDINGS.items():
        write_documents(tmp_path / "text" / name, [f"Now the {ending}"] * 2)
    config = preset("tiny", {"training.steps": 120, "data.length": 32, "model.spout": spout})
    model = load(train(config, data=tmp_path / "text", workdir=tmp_path / "run").workdir)
    answers = [
        generate(
            model.steered(name if spout != "none" else None),
            ["Now the "],
            sampling=Sampling(temperature=0),
        )
        for name in ENDINGS
    ]
    assert (
        sum(a == [ending] for a, ending in zip(answers, ENDINGS.values(), strict=True)) == follows
    )
    if spout != "none":
        assert evaluate(model, tmp_path / "text", classify=True)["accuracy"] == 100


def test_resuming_is_exact_and_the_mesh_changes_nothing(tmp_path):
    text = write_classes(tmp_path / "text")

    def weights(name, changes, mesh=None):
        config = preset("tiny", NOISY | {"optimizer.name": "sgd"} | changes)
        return last_weights(
            train(config, data=text, workdir=tmp_path / name, hardware=Hardware(mesh=mesh)).workdir
        )

    whole, early = weights("whole", {}), weights("parts", {"training.steps": 3})
    resumed, alone = weights("parts", {}), weights("alone", {"training.accumulate": 2}, "data=1")
    assert max(logged(tmp_path / "whole", "dropped_share")) > 0
    for name, value in whole.items():
        np.testing.assert_array_equal(resumed[name], value)
        np.testing.assert_allclose(alone[name], value, atol=1e-6)
    assert not np.array_equal(early["spout.out.kernel"], whole["spout.out.kernel"])


def test_only_an_extensions_new_parameters_are_trained(tool, tmp_path):
    base, taller, run = (
        write_run(tmp_path / "base", spout="uniform"),
        tmp_path / "taller",
        tmp_path / "run",
    )
    assert tool("spout_lm.extend", "--source", base, "--workdir", taller, "--layers=1").status == 0
    flags = "--init_from", taller, "--ignore_parameters", taller / "ignore-params.json"
    data = "--train", write_classes(tmp_path / "text"), "--sequence_length=32"
    assert tool("spout_lm.train", *flags, *data, "--steps=4", "--workdir", run).status == 0
    before, after = last_weights(taller), last_weights(run)
    moved = {name for name in before if not np.array_equal(before[name], after[name])}
    assert moved == {name for name in before if name.startswith(("layers.2.", "spout.out"))}
    stored = read_arrays(run / "checkpoints" / "4" / "training")
    assert {name for name in before if any(key.endswith(f".{name}") for key in stored)} == moved


def test_the_auxiliary_loss_moves_the_router_and_is_not_in_the_logged_loss(tmp_path, monkeypatch):
    routers = {f"layers.{i}.ff.router.kernel": np.zeros((32, 4), np.float32) for i in range(2)}
    monkeypatch.setattr(SPOUT_LM.task, "first_parameters", lambda _: routers)
    text, runs = write_classes(tmp_path / "text"), [tmp_path / "0", tmp_path / "9"]
    for run in runs:
        config = preset(
            "tiny", NOISY | {"model.balance_loss": float(run.name), "training.steps": 1}
        )
        train(config, data=text, workdir=run)
    assert logged(runs[0], "loss") == pytest.approx(logged(runs[1], "loss"))
    # A router that is indifferent gives each of the two layers a balance of exactly 1.
    assert logged(runs[1], "auxiliary_loss")[0] == pytest.approx(2 * 9, rel=1e-5)
    assert not np.allclose(*(last_weights(run)["layers.0.ff.router.kernel"] for run in runs))
    assert json.loads((runs[0] / "run.json").read_text())["config"]["classes"] == ["warp", "weft"]
