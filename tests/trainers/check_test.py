"""`common check` passes where all is well and fails on a wrong kernel. No tiling changes a step."""

import json

import jax
import numpy as np
import pytest

from longloom.common.base.shard import WHOLE
from longloom.common.nn import fused_attention, layers
from longloom.common.nn.parameters import parameters_of
from longloom.common.nn.tiling import tracing_for
from longloom.common.parallel import meshes
from longloom.common.training.loop import training_mesh
from longloom.common.training.step import TrainStep
from longloom.htrans.model import abstract_model
from longloom.htrans.presets import PRESETS
from longloom.htrans.train import train
from tests.support.weights import largest_difference, with_random_weights
from tests.trainers.families import flags_of, write_data

jax.config.update("jax_num_cpu_devices", 4)

CHECK = "common.check", "--only=gpt2_qa", "--dtype=bfloat16", "--mesh=fsdp=2,model=2"
TILED = {
    "reformer": ["model.block_tokens=32"],
    "htrans": ["model.window=128", "model.memory_layers=(0,)", "model.segment=256"],
    "spout_lm": [],
    "tagger": [],
}


def test_a_sound_installation_passes(tool):
    report = json.loads(tool(*CHECK).out)
    assert report["passed"] and report["devices"] == "4 x cpu (fsdp=2,model=2)"
    rows = {row["name"]: row for row in report["checks"]}
    assert list(rows) == ["loss", "gradients", "train", "resume", "decode"]
    assert 0 < rows["gradients"]["error"] < 0.05 and rows["train"]["tokens_per_second"] > 0


def test_a_kernel_with_a_wrong_backward_pass_fails(tool, monkeypatch):
    def wrong(queries, keys, values, visible):
        if queries.dtype != "bfloat16":
            return None
        values = (values + jax.lax.stop_gradient(values)) / 2
        attended = layers.attend(*map(layers.upcast, (queries, keys, values)), visible)
        return layers.split_heads(attended, queries.shape[1]).astype(queries.dtype)

    monkeypatch.setattr(fused_attention, "attend", wrong)
    result = tool(*CHECK[:-1], "--mesh=data=1")
    failed = [row["name"] for row in json.loads(result.data)["checks"] if not row["passed"]]
    assert (result.status, failed) == (1, ["gradients"])


@pytest.mark.parametrize("family", TILED)
def test_an_accelerators_tiling_gives_the_same_gradients(family, tool, tmp_path, dry_runs):
    flags = *flags_of(family, write_data(family, tmp_path)), "--mesh=data=1", "--dry_run"
    assert tool(f"{family}.train", *flags, *(f"--gin_param={x}" for x in TILED[family])).out == ""
    ((task, hardware),) = dry_runs
    train_step, batch = (
        TrainStep(task, training_mesh(task, hardware)),
        task.phases[0].read(0, WHOLE),
    )
    state = train_step.initial_state()
    state = state._replace(parameters=parameters_of(with_random_weights(task.abstract_model)))
    on_cpu = train_step.gradients(state, batch, 0)
    with tracing_for("gpu"):
        difference = largest_difference(train_step.gradients(state, batch, 0), on_cpu)
    assert 0 < difference < 1e-4 * max(np.abs(x).max() for x in on_cpu[1].values())


def test_a_gpu_gets_the_same_first_weights_from_the_host():
    model = abstract_model(PRESETS.config("tiny").model)
    mesh = meshes.mesh_of(jax.devices()[2:], (2, 1, 1))
    layout = meshes.parameter_layout(model, mesh)
    with tracing_for("gpu"):
        drawn = model.initialize(3, layout=layout)
    assert {name: x.sharding for name, x in drawn.items()} == layout
    assert largest_difference(drawn, model.initialize(3, layout=layout)) == 0


def test_a_command_keeps_its_run_when_it_moves_to_an_accelerator(tmp_path, monkeypatch):

    monkeypatch.setattr(PRESETS, "_accelerated", {"tiny": {"training.batch_size": 6}})
    config = PRESETS.config("tiny", {"training.minutes": 0.001, "data.sample_every": 0})
    larger = PRESETS.on_accelerators(config)
    counted = PRESETS.on_accelerators(PRESETS.config("tiny", {"training.steps": 3}))
    assert [x.training.batch_size for x in (config, larger, counted)] == [4, 6, 4]
    monkeypatch.chdir(tmp_path)
    data = write_data("htrans", tmp_path / "data")
    first, second = (train(x, data=data) for x in (larger, config))
    assert (first.workdir, first.step) == (second.workdir, second.step)
