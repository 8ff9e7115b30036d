import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from longloom.common.nn import layers
from longloom.common.nn.products import matmul
from longloom.common.nn.tiling import tracing_for


def operands(batch, transposed):
    draws = np.random.default_rng(0)
    shapes = (96, 128), (160, 128) if transposed else (128, 160), (96, 160)
    return [jnp.float32(draws.normal(size=(*batch, *shape))) for shape in shapes]


def with_gradients(left, right, outer, transposed):
    result, pull = jax.vjp(lambda *x: matmul(*x, "bfloat16", transposed), left, right)
    return result, *pull(outer.astype(result.dtype))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("batch", [(), (3,)])
def test_bfloat16_and_its_gradients_equal_numpys_on_rounded_operands(batch, transposed):
    arrays = operands(batch, transposed)
    result, of_left, of_right = jax.jit(with_gradients, static_argnums=3)(*arrays, transposed)
    left, right, outer = (np.float64(x.astype("bfloat16")) for x in arrays)
    right, of_right = (right.mT, of_right.mT) if transposed else (right, of_right)
    assert result.dtype == "bfloat16"
    np.testing.assert_allclose(np.float64(result), left @ right, rtol=2**-8, atol=1e-4)
    np.testing.assert_allclose(of_left, outer @ right.mT, atol=1e-4)
    np.testing.assert_allclose(of_right, left.mT @ outer, atol=1e-4)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("platform", "dtype"), [("cpu", "bf16"), ("gpu", "f32")])
def test_a_cpu_keeps_the_operands_narrow_only_in_its_own_form(platform, dtype, transposed):
    step = tracing_for(platform)(lambda *x: with_gradients(*x, transposed))
    program = jax.jit(step).lower(*operands((), transposed)).compile().as_text()
    dtypes = dict(re.findall(r"(%\S+) = (\w+)\[", program))
    products = re.findall(r" dot\((%\S+), (%\S+)\)", program)
    assert [dtypes[name] for names in products for name in names] == [dtype] * 6


def test_an_accelerator_pads_an_odd_vocabulary_and_gets_the_same_loss_without_a_scatter():
    draws = np.random.default_rng(0)
    table, rows = (jnp.float32(draws.normal(size=(count, 8))) for count in (101, 256))
    labels = draws.integers(101, size=256)

    def loss(table, rows):
        return layers.cross_entropy(layers.table_logits(nnx.Param(table), rows), labels).sum()

    on_cpu, on_gpu = (
        jax.jit(tracing_for(x)(jax.value_and_grad(loss, (0, 1)))) for x in ("cpu", "gpu")
    )
    for ours, usual in zip(
        *(jax.tree.leaves(f(table, rows)) for f in (on_gpu, on_cpu)), strict=True
    ):
        np.testing.assert_allclose(ours, usual, rtol=1e-4, atol=1e-4)
    programs = [f.lower(table, rows).as_text() for f in (on_cpu, on_gpu)]
    assert [("256x128x" in x, "scatter" in x) for x in programs] == [(False, True), (True, False)]
