"""The full-size presets lower for GPU and TPU on an 8-device mesh, from shapes alone."""

import jax
import pytest

from longloom.common.base.shard import WHOLE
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
}
LEAST_PARAMETERS = {"reformer": 1e7, "htrans": 1.5e8, "gpt2_qa": 7e8, "spout_lm": 2.7e9}


@pytest.mark.parametrize("family", PRESETS)
def test_the_step_lowers_and_its_state_is_split(family, tool, tmp_path, monkeypatch):
    found = []
    monkeypatch.setattr("longloom.common.cli.train._print_dry_run", lambda *x: found.extend(x))
    flags = "--train", write_data(family, tmp_path), "--batch_size=8", "--dtype=bfloat16"
    assert tool(f"{family}.train", *flags, *PRESETS[family], "--dry_run").out == ""
    task, hardware = found
    train_step = TrainStep(task, training_mesh(task, hardware))
    traced = train_step.trace(task.phases[-1].read(0, WHOLE))
    for platform in ("cuda", "tpu"):
        assert "mhlo.num_partitions = 8" in traced.lower(lowering_platforms=(platform,)).as_text()
    assert task.abstract_model.size > LEAST_PARAMETERS[family]
    assert (
        train_step.state_bytes_per_device() < 0.15 * 12 * task.abstract_model.size
    )  # 12 bytes with Adam.
