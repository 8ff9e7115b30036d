import json

import jax
import numpy as np
import pytest

from longloom.common.hardware import Hardware
from longloom.common.runs.run_folder import RunFolder
from longloom.gpt2_qa import lora
from longloom.gpt2_qa.evaluate import evaluate
from longloom.gpt2_qa.load import load
from longloom.gpt2_qa.model import abstract_model
from longloom.gpt2_qa.packing import pack
from longloom.gpt2_qa.presets import preset
from longloom.gpt2_qa.train import train
from tests.gpt2_qa.small import examples_of, write_pairs
from tests.support.weights import largest_difference

WORDS = ["warp", "weft", "loom", "reed", "yarn", "dye", "silk", "flax"]
PAIRS = [
    (f"{word} {n}?", f"{WORDS[(i + 3 * n) % 8]}{'s' * n}")
    for i, word in enumerate(WORDS)
    for n in range(4)
]
ONE_LAYER = {"model.layers": 1, "model.context": 32, "training.eval_every": 1000}


def weights(run, step="last"):
    checkpoints = RunFolder(run).checkpoints
    return checkpoints.parameters(checkpoints.find(step))


@pytest.fixture
def pairs(tmp_path):
    return write_pairs(tmp_path / "pairs.jsonl", PAIRS)


@pytest.mark.parametrize("direction", ["QtoA", "AtoQ"])
def test_two_layers_learn_32_pairs_and_stop(tmp_path, pairs, direction):
    changes = {"training.steps": 300, "training.batch_size": 32, "data.direction": direction}
    train(preset("tiny", changes), data=pairs, workdir=tmp_path / "run")
    metrics = evaluate(load(tmp_path / "run"), pairs, predictions=tmp_path / "out.jsonl")
    records = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    expected = PAIRS if direction == "QtoA" else [pair[::-1] for pair in PAIRS]
    assert [(record["source"], record["prediction"]) for record in records] == expected
    assert (metrics["exact_match"], metrics["f1"]) == (100, 100) and metrics["loss"] < 0.05


def test_warm_up_and_the_mean_over_labels_show_in_sgds_steps(tmp_path):
    examples = examples_of(tmp_path, [("q", "a"), ("why", "because!")])
    changes = ONE_LAYER | {"model.width": 8, "model.heads": 2, "training.batch_size": 2}
    changes |= {"optimizer.name": "sgd", "schedule.learning_rate": 0.1, "schedule.warmup_steps": 10}
    model, row = (
        abstract_model(preset("original", changes).model),
        pack([*map(examples.__getitem__, (0, 1))], 2, 15, 11, 12),
    )
    gradient = jax.jit(jax.grad(lambda parameters: model.bind(parameters).summed_loss(row)[0] / 11))
    for step, rate in [(5, 0.05), (10, 0.1), (12, 0.1)]:
        config = preset("original", changes | {"training.steps": step, "training.save_every": 1})
        train(config, data=tmp_path / "pairs.jsonl", workdir=tmp_path / "run")
        before, after = weights(tmp_path / "run", step - 1), weights(tmp_path / "run", step)
        expected = jax.tree.map(lambda w, g, rate=rate: w - rate * g, before, gradient(before))
        assert largest_difference(after, expected) < 1e-6 < 1e-3 < largest_difference(after, before)


def test_a_restart_across_an_epochs_end_is_bit_exact(tmp_path, pairs):
    changes = ONE_LAYER | {"model.width": 8, "model.heads": 2, "training.batch_size": 3}
    for name, steps in [("whole", 20), ("halves", 10), ("halves", 20)]:
        config = preset(
            "original", changes | {"training.steps": steps, "schedule.learning_rate": 0.01}
        )
        train(config, data=pairs, workdir=tmp_path / name)
    assert largest_difference(weights(tmp_path / "whole"), weights(tmp_path / "halves")) == 0
    lines = map(json.loads, (tmp_path / "halves" / "metrics.jsonl").read_text().splitlines())
    assert [line["step"] for line in lines if line["split"] == "train"] == [*range(1, 21)]


def test_devices_and_passes_leave_the_result_alone(tmp_path, pairs):
    changes = ONE_LAYER | {
        "training.steps": 3,
        "optimizer.name": "sgd",
        "schedule.learning_rate": 0.5,
    }
    for count in (1, 2):
        config = preset("tiny", changes | {"training.accumulate": count})
        train(
            config,
            data=pairs,
            workdir=tmp_path / str(count),
            hardware=Hardware(mesh=f"data={count}"),
        )
    assert largest_difference(weights(tmp_path / "1"), weights(tmp_path / "2")) < 1e-5


def test_lora_learns_and_touches_only_its_adapters(tmp_path, pairs):
    base = train(preset("tiny", ONE_LAYER), data=pairs, workdir=tmp_path / "base")
    for steps in (20, 40):
        config = preset("tiny", ONE_LAYER | {"model.lora_rank": 4, "training.steps": steps})
        tuned = train(config, data=pairs, workdir=tmp_path / "lora", base_model=base.workdir)
    after = weights(tuned.workdir)
    for name, value in weights(base.workdir).items():
        np.testing.assert_array_equal(after.pop(name), value)
    assert len(after) == 8 and all(map(lora.is_adapter, after))
    assert tuned.dev["loss"] < base.dev["loss"] - 0.05
    assert evaluate(load(tuned.workdir), pairs)["loss"] == pytest.approx(
        tuned.dev["loss"], abs=1e-4
    )
