"""Fused attention against the plain code, as far as a CPU can run it."""

import functools

import jax
import numpy as np
import pytest
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import NamedSharding, PartitionSpec

from longloom.common.nn import fused_attention, layers
from longloom.common.nn.tiling import tracing_for
from longloom.common.parallel import meshes
from tests.support.weights import largest_difference

jax.config.update("jax_num_cpu_devices", 4)


def arrays(length, keys, dtype="float32", size=8):
    draws = np.random.default_rng(0)
    shapes = (2, 4, length, size), (2, 2, keys, size), (2, 2, keys, size)
    return [jax.numpy.asarray(draws.normal(size=shape), dtype) for shape in shapes]


def with_gradients(attend, *inputs):
    out, pull = jax.vjp(attend, *inputs)
    return jax.tree.map(np.float32, (out, pull(jax.numpy.cos(out))))


def assert_equals_plain(kernel, inputs, visible):
    fused = with_gradients(lambda *x: layers.join_heads(kernel(*x, visible)), *inputs)
    plain = with_gradients(lambda *x: layers.attend(*x, visible), *inputs)
    assert largest_difference(fused, plain) < 1e-4


def test_splash_equals_plain_attention_in_interpret_mode():
    splash = functools.partial(fused_attention.splash, interpret=True)
    assert_equals_plain(splash, arrays(300, 300, size=64), None)


@pytest.mark.parametrize("is_causal", [True, False])
def test_what_cudnn_is_asked_for_equals_plain_attention(monkeypatch, is_causal):
    asked, usual = [], jax.nn.dot_product_attention

    def by_xla(q, k, v, implementation, **options):
        asked.append((q.shape[1], k.shape[1], options["mask"] is None))
        return usual(q, k, v, **options)

    monkeypatch.setattr(jax.nn, "dot_product_attention", by_xla)
    visible = None if is_causal else np.tri(8, 9, 1, bool)[None, None]
    assert_equals_plain(fused_attention.cudnn, arrays(8, 8 if is_causal else 9), visible)
    assert asked == [(8, 8 if is_causal else 16, is_causal)]


def test_without_cudnn_plain_attention_takes_over(caplog):
    caplog.set_level("INFO")
    inputs = arrays(4, 4, "bfloat16")
    with tracing_for("gpu"):
        assert fused_attention.attend(*inputs, None) is None
    assert "goes without cuDNN" in caplog.text


def test_a_custom_partitioned_kernel_compiles_under_a_model_axis(monkeypatch):
    """As cuDNN's is. The compiler refuses one inside a region that is only partly manual."""

    def plain(q, k, v):
        return layers.split_heads(layers.attend(*map(layers.upcast, (q, k, v)), None), q.shape[1])

    def partition(mesh, inputs, output):
        return (
            mesh,
            plain,
            NamedSharding(mesh, inputs[0].sharding.spec),
            tuple(x.sharding for x in inputs),
        )

    stand_in = custom_partitioning(plain)
    stand_in.def_partition(partition, sharding_rule="b h t d, b g s d, b g s d -> b h t d")
    monkeypatch.setattr(fused_attention, "_has_cudnn", lambda *_: True)
    monkeypatch.setattr(fused_attention, "cudnn", lambda q, k, v, visible: stand_in(q, k, v))
    mesh, inputs = meshes.mesh_of(jax.devices(), (2, 1, 2)), arrays(8, 8, "bfloat16")

    def attended():
        attend, rows = functools.partial(layers.attend, visible=None), PartitionSpec("data")
        with tracing_for("gpu"):
            return jax.jit(meshes.on_each_group(attend, mesh, rows, rows))(*inputs)

    np.testing.assert_allclose(attended(), layers.join_heads(plain(*inputs)), atol=1e-5)
    monkeypatch.setattr(fused_attention, "_on_each_device", lambda kernel, *x: kernel(*x))
    with pytest.raises(Exception, match="custom_partitioner"):
        attended()
