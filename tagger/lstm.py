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
        states = self.forward(x, joined, False), self.backward(x, jnp.roll(joined, -1, 0), True)
        return jnp.concatenate(states, axis=-1)


class _Direction(nnx.Module):
    def __init__(self, inputs: int, size: int, dtype: DTypeLike, rngs: nnx.Rngs):
        self.input = linear(("embed", inputs), ("mlp", 4 * size), bias=True, dtype=dtype, rngs=rngs)
        kernel = nnx.initializers.glorot_uniform()(rngs.params(), (size, 4 * size))
        self.recurrent = nnx.Param(kernel, axes=("state", "gates"))

    def __call__(self, x: Array, continues: Continues, reverse: bool) -> States:
        return recur(upcast(self.input(x)), self.recurrent[...], continues, reverse)


def plain_recur(gates: Gates, kernel: Array, continues: Continues, reverse: bool) -> States:
    def step(carry: tuple[Array, Array], now: tuple[Array, Array]) -> tuple[tuple, Array]:
        state, cell = (jnp.where(now[1], part, 0) for part in carry)
        enter, forget, show, new = jnp.split(now[0] + state @ kernel, 4, axis=-1)
        cell = _gate(forget + 1) * cell + _gate(enter) * jnp.tanh(new)
        state = _gate(show) * jnp.tanh(cell)
        return (state, cell), state

    zeros = jnp.zeros((gates.shape[1], len(kernel)), gates.dtype)
    return jax.lax.scan(step, (zeros, zeros), (gates, continues), reverse=reverse)[1]


def _gate(x: Array) -> Array:
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def recur(gates: Gates, kernel: Array, continues: Continues, reverse: bool) -> States:
    """The kernel's gradient is one product after the loop, not a small one in each of its steps."""
    return plain_recur(gates, kernel, continues, reverse)


def _forward(gates: Gates, kernel: Array, continues: Continues, reverse: bool) -> tuple:
    states, pull = jax.vjp(lambda gates: plain_recur(gates, kernel, continues, reverse), gates)
    return states, (pull, states, continues)


def _backward(reverse: bool, kept: tuple, dstates: States) -> tuple:
    pull, states, continues = kept
    (dgates,) = pull(dstates)
    before = jnp.where(continues, jnp.roll(states, -1 if reverse else 1, axis=0), 0)
    return dgates, jnp.einsum("prs,prg->sg", before, dgates), None


recur.defvjp(_forward, _backward)
