"""The full-size presets lower for GPU and TPU on an 8-device mesh, from shapes alone."""

import json

import jax
import jax.extend
import pytest

from longloom.common.base.shard import WHOLE
from longloom.common.nn.tiling import tracing_for
from longloom.common.training.loop import training_mesh
from longloom.common.training.step import TrainStep
from tests.trainers.families import write_data

jax.config.update("jax_num_cpu_devices", 8)

MEMORY_32K = ["size/medium_150M.gin", "options/seq_512.gin", "options/external_memory_32k.gin"]
PRESETS = {
    "reformer": ["--preset=base", "--sequence_length=65536", "--mesh=fsdp=8"],
    "htrans": [*(f"--gin_file={x}" for x in ["base_htrans.gin", *MEMORY_32K]), "--mesh=fsdp=8"],
    "gpt2_qa": ["--preset=large", "--mesh=fsdp=8"],
    "spout_lm": ["--preset=gptsan", "--mesh=fsdp=2,model=4"],
    "tagger": ["--preset=reference", "--mesh=fsdp=8"],
}
LEAST_PARAMETERS = {"reformer": 1e7, "htrans": 1.5e8, "gpt2_qa": 7e8, "spout_lm": 2.7e9}


def loop_trips(jaxpr):
    """A loop whose length depends on the data counts as endless."""
    total = 0
    for equation in (x for x in jaxpr.eqns if x.primitive.name != "pallas_call"):
        inner = sum(map(loop_trips, jax.extend.core.jaxprs_in_params(equation.params)))
        if equation.primitive.name == "scan":
            inner = equation.params["length"] * (1 + inner)
        total += float("inf") if equation.primitive.name == "while" else inner
    return total


@pytest.mark.parametrize("family", PRESETS)
def test_the_step_lowers_with_few_loops_and_a_split_state(family, tool, tmp_path, monkeypatch):
    found = []
    monkeypatch.setattr("longloom.common.cli.train._print_dry_run", lambda *x: found.extend(x))
    flags = "--train", write_data(family, tmp_path), "--batch_size=8", "--dtype=bfloat16"
    assert tool(f"{family}.train", *flags, *PRESETS[family], "--dry_run").out == ""
    task, hardware = found
    for platform, lowering in [("gpu", "cuda"), ("tpu", "tpu")]:
        train_step = TrainStep(task, training_mesh(task, hardware))
        with tracing_for(platform):
            traced = train_step.trace(task.phases[-1].read(0, WHOLE))
        assert loop_trips(traced.jaxpr.jaxpr) < 200
        text = traced.lower(lowering_platforms=(lowering,)).as_text()
        assert "mhlo.num_partitions = 8" in text
        assert ("tpu_custom_call" in text) == (platform == "tpu" and family == "gpt2_qa")
    assert task.abstract_model.size > LEAST_PARAMETERS.get(family, 0)
    with_adam = 12 * task.abstract_model.size
    assert train_step.state_bytes_per_device() < 0.15 * with_adam


def test_fsdp_never_holds_all_of_a_model(tool, tmp_path):
    """The rows are short, so that parameters and gradients are what counts."""
    flags = "--train", write_data("gpt2_qa", tmp_path), "--preset=medium", "--mesh=fsdp=8"
    report = json.loads(
        tool("gpt2_qa.train", *flags, "--gin_param=model.layers=12", "--dry_run").out
    )
    temporaries = report["memory_bytes_per_device"] - report["state_bytes_per_device"]
    assert temporaries < 0.6 * 4 * report["parameters"]
