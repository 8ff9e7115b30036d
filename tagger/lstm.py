"""Bidirectional LSTM layers over rows that hold several sentences."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from longloom.common.nn.layers import linear, upcast
from longloom.common.nn.tiling import tiling

Gates = Float[Array, "place row four_sizes"]
States = Float[Array, "place row size"]
Continues = Bool[Array, "place row 1"]
"""False at the first word that is read of each sentence, and so of each row."""


class BidirectionalLstm(nnx.Module):
    def __init__(self, inputs: int, width: int, dtype: DTypeLike, rngs: nnx.Rngs):
        self.forward = _Direction(inputs, width // 2, dtype, rngs)
        self.backward = _Direction(inputs, width // 2, dtype, rngs)

    def __call__(
        self, x: Float[Array, "place row inputs"], joined: Continues
    ) -> Float[Array, "place row width"]:
        """`joined` says whether a word is in the same sentence as the one before it."""
        forward = self.forward(x, joined, reverse=False)
        backward = self.backward(x, jnp.roll(joined, -1, 0), reverse=True)
        return jnp.concatenate([forward, backward], axis=-1)


class _Direction(nnx.Module):
    def __init__(self, inputs: int, size: int, dtype: DTypeLike, rngs: nnx.Rngs):
        self.input = linear(("embed", inputs), ("mlp", 4 * size), bias=True, dtype=dtype, rngs=rngs)
        kernel = nnx.initializers.glorot_uniform()(rngs.params(), (size, 4 * size))
        self.recurrent = nnx.Param(kernel, axes=("state", "gates"))

    def __call__(self, x: Array, continues: Continues, reverse: bool) -> States:
        return lstm_scan(upcast(self.input(x)), self.recurrent[...], continues, reverse)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def lstm_scan(gates: Gates, kernel: Array, continues: Continues, reverse: bool) -> States:
    """Autodiff would keep a dozen arrays at each step, and take the kernel's gradient there too."""
    return _forward(gates, kernel, continues, reverse)[0]


def _cell(gates: Array, cell: Array) -> tuple[Array, Array]:
    input_gate, forget_gate, output_gate, new = jnp.split(gates, 4, -1)
    cell = _sigmoid(forget_gate + 1) * cell + _sigmoid(input_gate) * jnp.tanh(new)
    return _sigmoid(output_gate) * jnp.tanh(cell), cell


def _sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)


def _forward(gates: Gates, kernel: Array, continues: Continues, reverse: bool) -> tuple:
    def step(carry: tuple[Array, Array], inputs: tuple[Array, Array]) -> tuple[tuple, tuple]:
        from_input, continued = inputs
        state, cell = (jnp.where(continued, part, 0) for part in carry)
        operands = from_input + state @ kernel, cell
        state, cell = _cell(*operands)
        return (state, cell), (state, operands)

    states, operands = _scan(step, kernel, (gates, continues), reverse)
    return states, (kernel, continues, states, operands)


def _backward(reverse: bool, residuals: tuple, dstates: States) -> tuple:
    kernel, continues, states, operands = residuals

    def step(carry: tuple[Array, Array], inputs: tuple) -> tuple[tuple, Array]:
        dstate, continued, operands = inputs
        dgates, dcell = jax.vjp(_cell, *operands)[1]((carry[0] + dstate, carry[1]))
        return tuple(jnp.where(continued, x, 0) for x in (dgates @ kernel.T, dcell)), dgates

    dgates = _scan(step, kernel, (dstates, continues, operands), not reverse)
    before = jnp.where(continues, jnp.roll(states, -1 if reverse else 1, axis=0), 0)
    return dgates, jnp.einsum("prs,prg->sg", before, dgates), None


def _scan(step: Callable[..., tuple], kernel: Array, inputs: tuple, reverse: bool) -> Any:
    zeros = jnp.zeros((inputs[0].shape[1], len(kernel)), inputs[0].dtype)
    unroll = tiling().words_per_trip
    return jax.lax.scan(step, (zeros, zeros), inputs, reverse=reverse, unroll=unroll)[1]


lstm_scan.defvjp(_forward, _backward)
