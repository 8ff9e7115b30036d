"""Decoding's products against NumPy's."""

import jax
import numpy as np
import pytest

from longloom.common.nn.matrices import Matrix, as_arrays


def draw(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("rows", [1, 4, 8, 65])
@pytest.mark.parametrize("inputs", [50, 192])
def test_every_form_of_the_product_equals_numpys(rows, inputs):
    x, weights = draw(rows, inputs), draw(70, inputs) + 1
    rounded = Matrix.in_8_bits(weights)
    for matrix, plain in ((Matrix(weights), weights), (rounded, as_arrays({"a": rounded})["a"])):
        np.testing.assert_allclose(jax.jit(Matrix.multiply)(matrix, x), x @ plain.T, atol=1e-4)
        mapped = jax.jit(jax.vmap(Matrix.multiply, (None, 0)))(matrix, x[:, None])
        np.testing.assert_allclose(mapped[:, 0], x @ plain.T, atol=1e-4)


def test_rounding_keeps_products_whose_few_large_inputs_have_nearly_equal_weights():
    x, weights = draw(9, 64), draw(300, 64)
    x[:, 0], weights[:, 0], weights[:, 1] = 200, 3 + weights[:, 0] / 200, 0
    scales = abs(weights).max(axis=1, keepdims=True) / 127
    by_output_alone = np.rint(weights / scales) * scales
    rounded = Matrix.in_8_bits(weights)
    assert rounded.values.dtype == np.int8
    assert np.std(rounded.multiply(x) - x @ weights.T) < 0.06
    assert np.std(x @ (by_output_alone - weights).T) > 0.5
