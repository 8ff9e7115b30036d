"""The training loop, on a regression with dropout and with state carried between steps."""

import json
import os
import shutil
import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from longloom.common.base import settings
from longloom.common.base.errors import Interrupted, UserError
from longloom.common.hardware import Hardware, explain_out_of_memory
from longloom.common.nn.layers import drop, linear
from longloom.common.nn.parameters import AbstractModel
from longloom.common.runs.checkpoints import Position
from longloom.common.runs.metrics import MetricsLog
from longloom.common.runs.run_folder import RunFolder
from longloom.common.training import loss_scaling
from longloom.common.training.config import RunConfig, with_implied
from longloom.common.training.loop import run_training
from longloom.common.training.loss_scaling import LossScale
from longloom.common.training.presets import Presets
from longloom.common.training.pretrained import open_run
from longloom.common.training.task import LossSum, Phase, Task

SETTINGS = {
    "training.steps": 12,
    "training.batch_size": 4,
    "schedule.warmup_steps": 2,
    "schedule.learning_rate": 0.05,
}


class Regression(Task):
    family = "regression"
    abstract_model = AbstractModel(
        lambda rngs: nnx.Sequential(linear(("embed", 3), ("mlp", 3), dtype="float32", rngs=rngs))
    )

    def __init__(self, changes=None, dev_losses=(), poisoned=()):
        self.config = settings.override(RunConfig(), SETTINGS | with_implied(changes or {}))
        self.fingerprints = {"train": "made up"}
        self._dev_losses, self._poisoned = iter(dev_losses), poisoned
        self.phases = [
            Phase(start, length, lambda step, _, length=length: self._batch(step, length))
            for start, length in [(0.0, 5), (0.5, 7)]
        ]

    def _batch(self, step, length):
        draws = np.random.default_rng(step)
        x = np.float32(draws.normal(size=(4, length, 3)))
        return x * (np.nan if step in self._poisoned else 1), draws.random((4, length)) < 0.7

    def initial_carried(self):
        return jnp.zeros((4, 1, 3))

    def loss(self, parameters, carried, batch, rngs):
        x, real = batch
        y = self.abstract_model.bind(parameters)(drop(x + carried, rngs.row_dropout(0.3, 1, 3)))
        return LossSum(jnp.square(y - x).sum(where=real[..., None]), real.sum()), 0.1 * y[:, -1:]

    def evaluator(self, mesh):
        return lambda *_: {"loss": next(self._dev_losses, 9.0)}

    def save_assets(self, folder):
        (folder / "asset").touch()


def train(folder, changes=None, mesh=None, init_from=None, **options):
    task = Regression(changes, **options)
    if init_from:
        task.pretrained = open_run(Presets(task.family, RunConfig, {}), init_from)
    run_training(task, RunFolder(folder), Hardware(mesh=mesh))
    checkpoints = RunFolder(folder).checkpoints
    return checkpoints.parameters(checkpoints.find("last"))["layers.0.kernel"]


def logged(folder, name, split="train"):
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [row[name] for row in rows if row["split"] == split]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    return folder, train(folder)


@pytest.mark.parametrize(("number", "step"), [(signal.SIGINT, 2), (signal.SIGTERM, 8)])
def test_a_signal_saves_and_the_resumed_run_is_bit_exact(
    whole, tmp_path, monkeypatch, number, step
):
    write = MetricsLog.write

    def write_and_signal(self, at, split, metrics):
        write(self, at, split, metrics)
        if at == step:
            os.kill(os.getpid(), number)

    with monkeypatch.context() as patched, pytest.raises(Interrupted) as stop:
        patched.setattr(MetricsLog, "write", write_and_signal)
        train(tmp_path)
    assert stop.value.signal_number == number
    assert step <= RunFolder(tmp_path).checkpoints.find("last") <= step + 1
    with (tmp_path / "metrics.jsonl").open("a") as lines:
        lines.write('{"step": 11, "split": "train", "loss": 0}\n{"step": 1')
    np.testing.assert_array_equal(train(tmp_path), whole[1])
    assert logged(tmp_path, "loss") == logged(whole[0], "loss")
    assert logged(tmp_path, "step") == list(range(1, 13))


@pytest.mark.parametrize(("mesh", "passes"), [("data=1", 1), ("data=1", 4), ("data=2", 2)])
def test_devices_and_accumulation_leave_the_result_alone(whole, tmp_path, mesh, passes):
    weights = train(tmp_path, {"training.accumulate": passes}, mesh)
    np.testing.assert_allclose(weights, whole[1], atol=1e-5)


def test_a_large_state_is_written_before_training_goes_on(whole, tmp_path, monkeypatch):
    monkeypatch.setattr("longloom.common.runs.saving._MOST_COPIED_BYTES", 0)
    run = RunFolder(tmp_path / "alone")
    run.saver.save(Position(1), {"weight": (weight := np.ones(3))})
    weight += 1
    assert run.checkpoints.parameters(1)["weight"].tolist() == [1, 1, 1]
    np.testing.assert_array_equal(train(tmp_path / "run", {"training.save_every": 1}), whole[1])


def test_a_large_state_is_freed_when_training_ends(tmp_path, without_gc, monkeypatch):
    monkeypatch.setattr("longloom.common.runs.saving._MOST_COPIED_BYTES", 0)
    before = {id(x): x for x in jax.live_arrays()}
    run_training(Regression(), RunFolder(tmp_path), Hardware(mesh="data=1"))
    assert not [x for x in jax.live_arrays() if x.shape == (3, 3) and id(x) not in before]


def test_the_seed_matters(whole, tmp_path):
    assert not np.allclose(train(tmp_path, {"training.seed": 1}), whole[1], atol=1e-2)


def test_the_run_folder_is_complete(whole):
    names = {"run.json", "asset", "checkpoints", "metrics.jsonl", "tensorboard"}
    assert {path.name for path in whole[0].iterdir()} == names
    assert any(b"train/loss" in path.read_bytes() for path in whole[0].glob("tensorboard/*"))
    assert logged(whole[0], "step", "dev")[-1] == 12
    assert RunFolder(whole[0]).checkpoints.position(12).trained_length == 7


def test_the_best_checkpoint_outlives_later_ones(tmp_path):
    train(
        tmp_path, {"training.eval_every": 2, "training.save_every": 1}, dev_losses=[3.0, 1.0, 2.0]
    )
    checkpoints = RunFolder(tmp_path).checkpoints
    assert checkpoints.steps() == [4, 11, 12]
    assert (checkpoints.find("best"), checkpoints.find("last")) == (4, 12)
    assert logged(tmp_path, "step", "dev") == [2, 4, 6, 8, 10, 12]


def test_steps_are_a_total_and_can_be_raised(tmp_path):
    first = train(tmp_path)
    np.testing.assert_array_equal(train(tmp_path), first)
    train(tmp_path, {"training.steps": 15})
    assert logged(tmp_path, "step") == list(range(1, 16))


def test_minutes_drive_the_schedule_and_count_across_runs(tmp_path, monkeypatch):
    ticks = iter(range(10**6))
    clock = type("Clock", (), {"monotonic": staticmethod(lambda: next(ticks))})
    monkeypatch.setattr("longloom.common.training.clock.time", clock)
    train(tmp_path, {"training.minutes": 0.5})
    rates = logged(tmp_path, "learning_rate")
    assert 29 <= logged(tmp_path, "seconds")[-1] <= 31
    assert rates[-1] < 0.01 < 0.049 < max(rates)
    train(tmp_path, {"training.minutes": 0.75})
    assert 44 <= logged(tmp_path, "seconds")[-1] <= 46


def test_a_non_finite_step_changes_nothing_and_is_counted(tmp_path):
    assert np.isfinite(train(tmp_path, {"training.save_every": 1}, poisoned=[4, 11])).all()
    assert logged(tmp_path, "skipped_steps") == [0] * 4 + [1] * 7 + [2]
    assert [i for i, loss in enumerate(logged(tmp_path, "loss")) if loss is None] == [4, 11]
    before, after = (RunFolder(tmp_path).checkpoints.parameters(step) for step in (11, 12))
    np.testing.assert_equal(before, after)


def test_a_run_of_non_finite_steps_stops_and_saves_nothing(tmp_path):
    with pytest.raises(UserError, match="not finite for 10 steps in a row, up to step 14"):
        train(tmp_path, {"training.save_every": 1, "training.steps": 40}, poisoned=range(4, 99))
    assert RunFolder(tmp_path).checkpoints.find("last") == 4


def test_training_stops_when_dev_stops_improving(tmp_path):
    changes = {"training.eval_every": 1, "training.patience": 3}
    for _ in range(2):
        train(tmp_path, changes, dev_losses=[3.0, 4.0, 1.0, 2.0])
        assert logged(tmp_path, "step") == [1, 2, 3, 4, 5, 6]
    assert RunFolder(tmp_path).checkpoints.find("best") == 3


def test_flops_are_logged_and_a_profile_is_saved(tmp_path, monkeypatch):
    monkeypatch.setattr("longloom.common.training.flops._PEAKS", {"cpu": 1e-6})
    train(tmp_path, {"training.profile": True}, "data=2")
    expected = 6 * 9 * np.array(logged(tmp_path, "tokens_per_second")) / 2e6
    np.testing.assert_allclose(logged(tmp_path, "model_flops_utilization"), expected, rtol=0.05)
    assert any(tmp_path.glob("profile/**/*.xplane.pb"))


def test_init_from_takes_the_weights_only(whole, tmp_path):
    best = RunFolder(whole[0]).checkpoints
    weights = train(tmp_path, {"training.steps": 1}, init_from=whole[0])  # The first rate is 0.
    np.testing.assert_array_equal(weights, best.parameters(best.find("best"))["layers.0.kernel"])


def test_a_run_is_protected_from_other_runs(whole, tmp_path):
    with pytest.raises(UserError, match=r"optimizer\.b1 was 0\.9 and is now 0\.5"):
        train(whole[0], {"optimizer.b1": 0.5})
    claim = RunFolder(whole[0]).claim(Regression().describe(), save_assets=None)
    with claim, pytest.raises(UserError, match="Another trainer"):
        train(whole[0])
    (tmp_path / "notes.txt").touch()
    with pytest.raises(UserError, match="other files"):
        train(tmp_path)


def test_a_changed_bit_in_any_file_is_noticed(whole, tmp_path):
    run = shutil.copytree(whole[0], tmp_path / "run")
    files = [path for path in (run / "checkpoints" / "12").rglob("*") if path.is_file()]
    for path in files:
        sound = path.read_bytes()
        damaged = bytearray(sound or b"0")
        damaged[len(sound) // 2] ^= 1
        path.write_bytes(damaged)
        assert RunFolder(run).checkpoints.find("last") < 12, path
        with pytest.raises(UserError, match="damaged"):
            RunFolder(run).checkpoints.parameters(12)
        path.write_bytes(sound)
    assert len(files) > 4


def test_a_run_without_a_sound_checkpoint_is_left_alone(whole, tmp_path):
    run = shutil.copytree(whole[0], tmp_path / "run")
    for path in run.glob("checkpoints/*/position.json"):
        path.unlink()
    with pytest.raises(UserError, match="damaged"):
        train(run, {"training.steps": 13})
    assert RunFolder(run).checkpoints.steps() == RunFolder(whole[0]).checkpoints.steps()


def test_hardware_mistakes_name_the_cause(tool, tmp_path):
    assert len(json.loads(tool("common.devices").out)["devices"]) == 2
    tool("common.devices", "--platform=gpu").refused("no GPU")
    tool("common.devices", "--mesh=data=3").refused("3 devices", "2")
    with pytest.raises(UserError, match="does not divide the 1 row"):
        train(tmp_path, {"training.accumulate": 4}, "data=2")
    with pytest.raises(UserError, match="Lower x"), explain_out_of_memory("Lower x."):
        jnp.ones((1 << 30, 1 << 20)).block_until_ready()


def test_an_overflow_halves_the_scale_and_changes_nothing_else(whole, tmp_path, monkeypatch):
    monkeypatch.setattr(
        LossScale, "initial", lambda: LossScale(jnp.float32(2.0**127), jnp.int32(0))
    )
    monkeypatch.setattr(loss_scaling, "_MOST", 2.0**127)
    monkeypatch.setattr(loss_scaling, "_STEPS_BEFORE_DOUBLING", 3)
    scaling = {"optimizer.loss_scaling": True, "training.steps": 30}
    assert np.isfinite(train(tmp_path / "run", scaling)).all()
    scales, skipped = (
        np.array(logged(tmp_path / "run", name)) for name in ("loss_scale", "skipped")
    )
    changes = scales[1:] / scales[:-1]
    np.testing.assert_array_equal(changes == 0.5, skipped[:-1])
    assert (skipped[0], changes.max()) == (1, 2)
    monkeypatch.setattr(LossScale, "initial", lambda: LossScale(jnp.float32(64), jnp.int32(0)))
    scaled = train(tmp_path / "same", {"optimizer.loss_scaling": True})
    np.testing.assert_allclose(scaled, whole[1], atol=1e-5)


@pytest.mark.parametrize(("epochs", "steps"), [(2, 80), (0.1, 60), (9, 100)])
def test_max_epochs_ends_a_run_and_its_schedule_if_it_comes_first(
    tmp_path, monkeypatch, caplog, epochs, steps
):
    caplog.set_level("INFO")
    monkeypatch.setattr(Regression, "epoch_steps", 40, raising=False)
    train(tmp_path / "epochs", {"training.steps": 100, "training.max_epochs": epochs})
    assert ("training.max_epochs" in caplog.text) == (steps < 100)
    train(tmp_path / "steps", {"training.steps": steps})
    for name, split in [("learning_rate", "train"), ("loss", "train"), ("step", "dev")]:
        assert logged(tmp_path / "epochs", name, split) == logged(tmp_path / "steps", name, split)


@pytest.mark.parametrize(("last", "warns"), [(2.05, False), (2.5, True)])
def test_a_run_that_got_worse_says_so(tmp_path, caplog, last, warns):
    train(tmp_path, dev_losses=[3.0, 2.0, 2.1, last])
    assert ("were better at step" in caplog.text) == warns
