"""What is refused, or may change, before the first step."""

import errno
import importlib
import json
import os
import resource

import numpy as np
import pytest

from longloom.common.base.shard import WHOLE
from longloom.common.training import memory
from tests.trainers.families import ended, flags_of, logged, started, write_data


def test_a_huge_batch_is_refused_before_it_takes_memory(family, tiny, tmp_path):
    with started(family, *tiny, "--batch_size=10000000", "--workdir", tmp_path / "run") as process:
        message = ended(process, 2)[1]
    assert "GiB of memory" in message and "--batch_size" in message
    assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss < 1.5 * 2**20  # In KiB.
    assert not (tmp_path / "run").exists()


def test_a_compiled_step_that_cannot_fit_is_refused(tool, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_host_bytes", lambda: 100_000)
    flags = flags_of("htrans", write_data("htrans", tmp_path / "data"))
    tool("htrans.train", *flags, "--workdir", tmp_path / "run").refused("GiB", "--accumulate")


def test_a_read_only_run_folder_is_named(tool, tmp_path, monkeypatch):
    def refuse(path, _):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), path)

    flags = flags_of("tagger", write_data("tagger", tmp_path / "data"))
    monkeypatch.setattr("pathlib.Path.write_bytes", refuse)
    result = tool("tagger.train", *flags, "--workdir", tmp_path / "run")
    result.refused(f"{tmp_path / 'run'} is read-only", "--workdir")
    assert ".partial" not in result.err


def test_a_float16_run_resumes_in_another_precision_and_back(tool, tmp_path):
    flags = *flags_of("spout_lm", write_data("spout_lm", tmp_path / "data")), "--mesh=data=1"
    for steps, dtype in enumerate(["float16", "float32", "float16"], start=1):
        more = f"--steps={steps}", f"--dtype={dtype}", "--workdir", tmp_path / "run"
        assert tool("spout_lm.train", *flags, *more).status == 0
    assert logged(tmp_path / "run", "step") == [1, 2, 3]


def test_training_pairs_are_not_called_held_out(tool, tmp_path):
    (tmp_path / "few.csv").write_text("question,answer\nwho?,me\nwhen?,now\n")
    flags = "--train", tmp_path / "few.csv", "--preset=tiny", "--steps=1", "--workdir"
    result = tool("gpt2_qa.train", *flags, tmp_path / "run")
    assert "Loss on the training pairs" in result.out
    assert "held-out loss" not in result.out.lower()


def test_every_preset_is_in_its_familys_history(family):
    """A command finds the run that it began under an older preset only through this file."""
    presets = importlib.import_module(f"longloom.{family}.presets").PRESETS
    for name, preset in presets.items():
        line = json.dumps(preset)
        assert json.loads(line) == presets.history()[name][-1], f"Add to `{name}`: {line}"


def test_an_epoch_has_half_the_steps_at_twice_the_batch(family, tool, tiny, dry_runs):
    assert tool(f"{family}.train", *tiny, "--dry_run", "--batch_size=1").out == ""
    assert tool(f"{family}.train", *tiny, "--dry_run", "--batch_size=2").out == ""
    one, two = (task.epoch_steps for task, _ in dry_runs)
    assert one > 2
    assert two == pytest.approx(one / 2, abs=2)


@pytest.mark.parametrize(
    ("flags", "epochs"),
    [([], 3), (["--minutes=1"], None), (["--minutes=1", "--gin_param=training.max_epochs=2"], 2)],
)
def test_a_given_budget_lifts_the_presets_limit_of_epochs(tool, tmp_path, dry_runs, flags, epochs):
    tool("reformer.train", "--train", write_data("reformer", tmp_path), "--dry_run", *flags)
    ((task, _),) = dry_runs
    assert task.config.training.max_epochs == epochs
    tokens = [phase.read(0, WHOLE).tokens.size for phase in task.phases]
    assert task.epoch_steps * np.dot(tokens, [0.85, 0.15]) == pytest.approx(task.splits.train.size)
