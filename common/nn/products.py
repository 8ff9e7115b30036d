"""Matrix products in a given dtype, which reach a CPU's bfloat16 instructions, gradients included.

XLA widens bfloat16 operands to float32, unless the result is float32 and the left operand is summed
along its rows. Neither `@` nor automatic differentiation gives a product of that form.
"""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from longloom.common.nn.tiling import platform


def matmul(
    left: Float[Array, "*batch rows inner"],
    right: Array,
    dtype: DTypeLike,
    transposed: bool = False,
) -> Float[Array, "*batch rows columns"]:
    """Returns `left @ right`, or `left @ right.mT`. Both have the same batch axes."""
    if jnp.dtype(dtype) == jnp.bfloat16 and platform() == "cpu":
        # It rounds the operands itself, which spares rounding the weights' gradient.
        wide = left.astype(jnp.float32), right.astype(jnp.float32)
        return _narrow_matmul(*wide, transposed).astype(dtype)
    return jnp.einsum(_subscripts(transposed), left.astype(dtype), right.astype(dtype))


def _subscripts(transposed: bool) -> str:
    return "...ri,...ci->...rc" if transposed else "...ri,...ic->...rc"


def _product(left: Array, right: Array, transposed: bool) -> Array:
    operands = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)
    return jnp.einsum(_subscripts(transposed), *operands, preferred_element_type=jnp.float32)


def _forward(left: Array, right: Array, transposed: bool) -> tuple[Array, tuple[Array, Array]]:
    return _product(left, right, transposed), (left.astype(jnp.bfloat16), right)


def _backward(transposed: bool, operands: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    (left, right), grad = operands, grad.astype(jnp.bfloat16)
    first, second = (grad, left) if transposed else (left, grad)
    # Flat and behind a barrier, or XLA would leave it in place and read it by columns.
    turned = jax.lax.optimization_barrier(first.mT.ravel()).reshape(first.mT.shape)
    return _product(grad, right, not transposed), _product(turned, second, False)


_narrow_matmul = jax.custom_vjp(_product, nondiff_argnums=(2,))
_narrow_matmul.defvjp(_forward, _backward)
