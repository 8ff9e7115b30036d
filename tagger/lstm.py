"""Bidirectional LSTM layers over rows that hold several sentences."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from longloom.common.nn.layers import linear, upcast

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


def plain_lstm_scan(gates: Gates, kernel: Array, continues: Continues, reverse: bool) -> States:
    def step(carry: tuple[Array, Array], inputs: tuple[Array, Array]) -> tuple[tuple, Array]:
        from_input, continued = inputs
        state, cell = (jnp.where(continued, part, 0) for part in carry)
        input_gate, forget_gate, output_gate, new = jnp.split(from_input + state @ kernel, 4, -1)
        cell = _sigmoid(forget_gate + 1) * cell + _sigmoid(input_gate) * jnp.tanh(new)
        state = _sigmoid(output_gate) * jnp.tanh(cell)
        return (state, cell), state

    zeros = jnp.zeros((gates.shape[1], len(kernel)), gates.dtype)
    return jax.lax.scan(step, (zeros, zeros), (gates, continues), reverse=reverse)[1]


def _sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def lstm_scan(gates: Gates, kernel: Array, continues: Continues, reverse: bool) -> States:
    """The kernel's gradient is one product after the loop, not a small one in each of its steps."""
    return plain_lstm_scan(gates, kernel, continues, reverse)


def _forward(gates: Gates, kernel: Array, continues: Continues, reverse: bool) -> tuple:
    states, vjp = jax.vjp(lambda gates: plain_lstm_scan(gates, kernel, continues, reverse), gates)
    return states, (vjp, states, continues)


def _backward(reverse: bool, residuals: tuple, dstates: States) -> tuple:
    vjp, states, continues = residuals
    (dgates,) = vjp(dstates)
    before = jnp.where(continues, jnp.roll(states, -1 if reverse else 1, axis=0), 0)
    return dgates, jnp.einsum("prs,prg->sg", before, dgates), None


lstm_scan.defvjp(_forward, _backward)
