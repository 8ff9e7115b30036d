"""The parts of scaling that need no trainer. tests/trainers has the rest."""

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh

from longloom.common.base.errors import UserError
from longloom.common.hardware import Hardware
from longloom.common.nn import fused_attention, layers
from longloom.common.parallel import meshes, processes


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


@pytest.mark.parametrize(("implementation", "used"), [("cudnn", False), ("xla", True)])
def test_fused_attention_agrees_or_gives_way(monkeypatch, implementation, used):
    q, k, v = jax.random.normal(jax.random.key(0), (3, 2, 2, 4, 8), "bfloat16")
    visible = np.tri(4, dtype=bool)[None, None]
    plain = layers.attend(q, k, v, visible)
    monkeypatch.setattr(fused_attention, "_PLATFORM", "cpu")
    monkeypatch.setattr(fused_attention, "_IMPLEMENTATION", implementation)
    fused_attention._compiles.cache_clear()
    fused = jax.jit(layers.attend)(q, k, v, visible)
    assert fused_attention.applies(q, k) == used
    np.testing.assert_allclose(np.float32(fused), np.float32(plain), atol=0.03)
