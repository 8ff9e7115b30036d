import jax
import numpy as np
import pytest
from flax import nnx

from longloom.common.nn.norms import LayerNorm, RMSNorm
from longloom.common.nn.reductions import row_peaks, row_sums

SIZES = [5, 32, 96, 100, 2048]  # Some are folded, and some are not.


@pytest.mark.parametrize("size", SIZES)
def test_reductions_agree_with_numpy(size):
    x = np.random.default_rng(0).normal(size=(2, 3, size)).astype(np.float32)
    np.testing.assert_allclose(row_sums(x), x.sum(-1, keepdims=True), atol=1e-4)
    np.testing.assert_array_equal(row_peaks(x), x.max(-1, keepdims=True))
    assert (row_peaks(x, least=9.0) == 9).all()


@pytest.mark.parametrize("size", [5, 96])
@pytest.mark.parametrize(("ours", "theirs"), [(LayerNorm, nnx.LayerNorm), (RMSNorm, nnx.RMSNorm)])
def test_outputs_and_gradients_agree_with_flax(ours, theirs, size):
    x, dout = 1 + np.random.default_rng(0).normal(size=(2, 2, 3, size)).astype(np.float32)
    results = []
    for norm in ours(size, 0.1), theirs(size, epsilon=0.1, rngs=nnx.Rngs(0)):
        norm = jax.tree.map(lambda weights: weights + np.float32(np.linspace(0, 1, size)), norm)
        out, pull = jax.vjp(lambda norm, x: norm(x), norm, x)
        results.append(jax.tree.leaves((out, pull(dout))))
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
