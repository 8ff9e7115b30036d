"""The parts of scaling that need no trainer. tests/trainers has the rest."""

import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh

from longloom.common.base.errors import UserError
from longloom.common.hardware import Hardware, explain_out_of_memory
from longloom.common.parallel import meshes, processes
from longloom.common.training import flops
from tests.support.servers import free_port


@pytest.mark.parametrize(
    ("shape", "axes", "expected"),
    [
        ((8, 6, 32), ("expert", "embed", "mlp"), ("model", None, "fsdp")),
        ((6, 6, 32), ("expert", "embed", "mlp"), ("fsdp", None, "model")),
        ((32, 6), ("heads", "embed"), ("model", "fsdp")),
        ((259, 32), ("vocab", "embed"), (None, "fsdp")),
        ((3,), ("heads",), (None,)),
    ],
)
def test_the_table_maps_axes_to_the_mesh(shape, axes, expected):
    mesh = AbstractMesh(meshes.parse_mesh("model=4, fsdp=2"), meshes.AXES)
    assert tuple(meshes.split_of("w", shape, axes, mesh)) == expected


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"mesh": "data=2,data=2"}, "not understood"),
        ({"mesh": "tensor=2"}, "not understood"),
        ({"num_processes": 2}, "Give --coordinator"),
        ({"coordinator": "127.0.0.1:1", "num_processes": 2, "process_id": 2}, "2 must be below"),
    ],
)
def test_mistakes_are_refused_before_jax_starts(fields, message):
    with pytest.raises(UserError, match=message):
        Hardware(**fields)


def test_jax_looks_for_a_cluster_only_when_asked(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(options))
    Hardware().start()
    Hardware(coordinator="127.0.0.1:1", num_processes=1, process_id=0).start()
    Hardware(coordinator=processes.AUTO).start()
    assert [call.get("cluster_detection_method") for call in calls] == ["deactivate", None]
    assert calls[0]["coordinator_bind_address"] == "127.0.0.1:1"


def test_a_process_that_waits_in_vain_ends_with_a_message():
    joining = f"p._PATIENCE_SECONDS = 1; p.join('127.0.0.1:{free_port()}', 2, 0)"
    program = f"from longloom.common.parallel import processes as p; {joining}"
    result = subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, text=True)
    assert result.returncode == 2 and "Not all processes met" in result.stderr


def test_running_out_of_memory_is_explained_whatever_its_kind():
    with (
        pytest.raises(UserError, match=r"out of memory. Use less"),
        explain_out_of_memory("Use less"),
    ):
        raise ValueError("RESOURCE_EXHAUSTED: while allocating")


@pytest.mark.parametrize(
    ("kind", "rate"),
    [
        ("NVIDIA H100 80GB HBM3", 989),
        ("NVIDIA A100-SXM4-40GB", 312),
        ("NVIDIA RTX A1000", None),
        ("TPU v5e", 197),
        ("TPU v5 lite", 197),
        ("TPU v5p", 459),
        ("TPU v6e", 918),
    ],
)
def test_a_chip_is_known_by_its_kind(kind, rate):
    mesh = SimpleNamespace(size=2, devices=np.array([SimpleNamespace(device_kind=kind)]))
    assert flops.peak(mesh) == (rate and 2e12 * rate)
