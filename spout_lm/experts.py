"""The switch layer: each token goes to one expert, and pays for that one alone."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from longloom.common.nn import layers
from longloom.common.nn.products import matmul
from longloom.common.nn.rngs import RowRngs
from longloom.common.nn.tiling import tiling
from longloom.spout_lm.config import ModelConfig

_TILE = 128


class Routing(NamedTuple):
    load: Int[Array, " expert"]
    """The tokens that chose each expert, dropped ones included."""
    dropped: Int[Array, ""]
    balance: Float[Array, " batch"]
    """1 for a row that spreads evenly, and the number of experts at worst."""


class Switch(nnx.Module):
    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        self.config, self.dtype = config, dtype
        count, width, hidden = config.experts, config.width, config.hidden_widths[0]
        embed, fan_in = ("embed", width), nnx.initializers.lecun_normal
        linear = functools.partial(layers.linear, embed, rngs=rngs)
        self.router = linear(("choice", count), kernel_init=fan_in(), dtype=jnp.float32)
        self.bypass = linear(("mlp", width), kernel_init=nnx.initializers.normal(0.01), dtype=dtype)
        draw = fan_in(batch_axis=0)
        self.up = nnx.Param(
            draw(rngs.params(), (count, width, hidden)), axes=("expert", "embed", "mlp")
        )
        self.down = nnx.Param(
            draw(rngs.params(), (count, hidden, width)), axes=("expert", "mlp", "embed")
        )

    def __call__(
        self, x: Float[Array, "batch time width"], real: Bool[Array, "batch time"], rngs: RowRngs
    ) -> tuple[Float[Array, "batch time width"], Routing]:
        probs = jax.nn.softmax(self.router(self._jittered(x, rngs)))
        choice = jnp.where(real, probs.argmax(axis=-1), self.config.experts)
        chosen = jax.nn.one_hot(choice, self.config.experts, dtype=jnp.int32)
        every_token = self._in_tiles if tiling().loops_over_cache_blocks else self._grouped
        dispatch = self._up_to_capacity if rngs.training else every_token
        results, served = dispatch(x.astype(self.dtype), choice, chosen)
        tokens = jnp.maximum(real.sum(axis=1, keepdims=True), 1)
        shares = chosen.sum(axis=1) / tokens * probs.sum(axis=1, where=real[..., None]) / tokens
        routing = Routing(
            chosen.sum(axis=(0, 1)),
            (real & ~served).sum(),
            self.config.experts * shares.sum(axis=1),
        )
        gate = (probs * chosen).sum(axis=-1, keepdims=True)
        return gate * results + jnp.tanh(self.bypass(x)), routing

    def _jittered(self, x: Float[Array, "batch time width"], rngs: RowRngs) -> Array:
        size = self.config.jitter
        if not (rngs.training and size):
            return x
        return x * rngs.per_row(
            lambda key: jax.random.uniform(key, x.shape[1:], minval=1 - size, maxval=1 + size)
        )

    def _up_to_capacity(self, x: Array, choice: Array, chosen: Array) -> tuple[Array, Array]:
        """Each expert has its slots for each row, and earlier tokens take them."""
        batch, capacity = len(x), self.config.capacity(x.shape[1])
        rank, slots = (chosen.cumsum(axis=1) * chosen).sum(axis=-1) - 1, batch * capacity
        served = (rank >= 0) & (rank < capacity)
        places = choice * slots + capacity * jnp.arange(batch)[:, None] + rank
        places = jnp.where(served, places, self.config.experts * slots)
        inputs, owners = _dispatch(x, places, self.config.experts * slots)
        results = self._experts(
            inputs.reshape(-1, slots, x.shape[-1]), self.up[...], self.down[...]
        )
        by_token = layers.move_rows(results.reshape(inputs.shape), places.ravel(), owners)
        return by_token.reshape(x.shape), served

    def _grouped(self, x: Array, choice: Array, chosen: Array) -> tuple[Array, Array]:
        """Sorts the tokens by expert, for a grouped product. A CPU would compute every expert."""
        order, sizes = jnp.argsort(choice.ravel()), chosen.sum(axis=(0, 1))
        up, down = self.up[...].astype(self.dtype), self.down[...].astype(self.dtype)
        hidden = jax.nn.relu(jax.lax.ragged_dot(x.reshape(choice.size, -1)[order], up, sizes))
        results = jax.lax.ragged_dot(hidden, down, sizes)[jnp.argsort(order)].reshape(x.shape)
        served = choice < self.config.experts
        return jnp.where(served[..., None], results, 0), served

    def _in_tiles(self, x: Array, choice: Array, chosen: Array) -> tuple[Array, Array]:
        """Sorts the tokens into tiles of one expert each, and computes the tiles in use."""
        count, flat = choice.size, chosen.reshape(choice.size, -1)
        tile = min(_TILE, -(-count // self.config.experts))
        most = min(count, count // tile + self.config.experts)
        tiles = -(-flat.sum(axis=0) // tile)
        ends, served = tiles.cumsum(), choice < self.config.experts
        places = ((tile * (ends - tiles) + flat.cumsum(axis=0) - 1) * flat).sum(axis=-1)
        places = jnp.where(served.ravel(), places, most * tile)
        inputs, owners = _dispatch(x, places, most * tile)
        up, down = self.up[...], self.down[...]

        def compute(i: Array, rows: Array) -> Array:
            expert = (ends <= i).sum()
            return rows.at[i].set(self._experts(rows[i], up[expert], down[expert]))

        results = jax.lax.fori_loop(0, ends[-1], compute, inputs.reshape(most, tile, -1))
        by_token = layers.move_rows(results.reshape(inputs.shape), places, owners)
        return by_token.reshape(x.shape), served

    def _experts(self, x: Array, up: Array, down: Array) -> Array:
        return matmul(jax.nn.relu(matmul(x, up, self.dtype)), down, self.dtype)


def _dispatch(x: Array, places: Array, slots: int) -> tuple[Float[Array, "slot width"], Array]:
    """Returns the slots' inputs, and each slot's token."""
    places, tokens = places.ravel(), jnp.arange(places.size)
    owners = jnp.full(slots, places.size).at[places].set(tokens, mode="drop")
    return layers.move_rows(x.reshape(places.size, -1), owners, places), owners
