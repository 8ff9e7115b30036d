"""Every trainer learns alike on one device, on four under each mesh, and in two processes."""

import json
import shutil
import signal
import time

import jax
import numpy as np
import pytest

from longloom.common.runs.run_folder import RunFolder
from tests.trainers.families import (
    assert_close,
    ended,
    logged,
    momentum,
    two_processes,
    weights,
)

jax.config.update("jax_num_cpu_devices", 4)

SGD = ["--optimizer=sgd", "--steps=6", "--save_every=1", "--eval_every=6"]
SGD += [f"--gin_param={x}" for x in ("schedule.factors='constant'", "training.keep_last=9")]
SGD += ["--gin_param=optimizer.clip_norm=None", "--gin_param=optimizer.momentum=0.5"]


@pytest.fixture
def flags(family, tiny):
    rate = 0.005 if family == "tagger" else 0.1  # Unclipped, its tokenizer diverges at 0.1.
    return [*tiny, *SGD, f"--learning_rate={rate}"]


@pytest.fixture
def train(family, flags, tool):

    def run(folder, mesh, *more):
        return tool(f"{family}.train", *flags, "--workdir", folder, "--mesh", mesh, *more)

    return run


@pytest.fixture
def alone(family, train, tmp_path_factory):
    run = tmp_path_factory.getbasetemp() / f"{family}-alone"
    assert run.exists() or train(run, "data=1").status == 0
    return run


def assert_learns_alike(run, alone):
    ours, expected = logged(run, "loss"), logged(alone, "loss")
    assert abs(ours[0] - expected[0]) < 1e-4
    assert_close(momentum(run, 1), momentum(alone, 1), 1e-4)  # It starts as the first gradient.
    assert max(np.abs(x).max() for x in momentum(alone, 1).values()) > 1e-2
    np.testing.assert_allclose(ours, expected, atol=1e-3)
    assert_close(weights(run), weights(alone), 1e-3)
    np.testing.assert_allclose(logged(run, "loss", "dev"), logged(alone, "loss", "dev"), atol=1e-3)


def assert_resumes_on_fewer(run, alone, train):
    for mesh in ("data=1", "data=2"):
        copy = shutil.copytree(run, run.with_name(mesh))
        for step in "456":
            shutil.rmtree(copy / "checkpoints" / step)
        assert "Resuming from step 3" in train(copy, mesh).err
        assert_learns_alike(copy, alone)


@pytest.mark.parametrize("mesh", ["data=4", "fsdp=4", "model=4", "fsdp=2,model=2"])
def test_four_devices_learn_alike(train, alone, tmp_path, mesh):
    result = train(tmp_path / "run", mesh)
    assert result.status == 0, result.err
    assert "4 x cpu" in result.err
    assert_learns_alike(tmp_path / "run", alone)
    if mesh == "fsdp=4":
        assert_resumes_on_fewer(tmp_path / "run", alone, train)


def test_fsdp_leaves_a_device_a_quarter_and_model_splits_too(train, tmp_path):
    held = {
        mesh: json.loads(train(tmp_path, mesh, "--dry_run").out)["state_bytes_per_device"]
        for mesh in ("data=4", "fsdp=4", "model=4")
    }
    assert held["fsdp=4"] <= 0.3 * held["data=4"]
    assert held["model=4"] < held["data=4"]


def test_what_does_not_divide_is_refused_with_both_numbers(train, tmp_path):
    train(tmp_path, "fsdp=3").refused("3 parts", "4 row(s)")
    train(tmp_path, "model=3").refused("model=3 does not divide", "the size of")


def test_two_processes_learn_alike(family, flags, train, alone, tmp_path):
    mesh = {"htrans": "fsdp=2", "spout_lm": "model=2", "tagger": "fsdp=2"}.get(family, "data=2")
    with two_processes(family, *flags, f"--mesh={mesh}", "--workdir", tmp_path / "run") as both:
        (out, err), (follower_out, follower_err) = map(ended, both)
    score = "Loss on the training pairs" if family == "gpt2_qa" else "Held"
    assert score in out
    assert score not in follower_out + follower_err
    assert "2 x cpu" in err
    assert_learns_alike(tmp_path / "run", alone)
    assert_resumes_on_fewer(tmp_path / "run", alone, train)


def test_sigterm_to_one_process_makes_both_save_one_step(family, flags, tmp_path):
    endless = [x for x in flags if not x.startswith(("--steps", "--save_every", "--eval_every"))]
    with two_processes(family, *endless, "--minutes=9", "--workdir", tmp_path) as both:
        while len(logged(tmp_path, "step")) < 3:
            assert both[0].poll() is None, both[0].stderr.read()
            time.sleep(0.05)
        both[1].terminate()
        errors = [ended(process, 128 + signal.SIGTERM)[1] for process in both]
    step = RunFolder(tmp_path).checkpoints.find("last")
    assert all(f"Saved step {step} " in error for error in errors)
    assert logged(tmp_path, "step") == list(range(1, step + 1))
