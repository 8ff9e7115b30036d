"""Position tables that are added to the embeddings. Rotary positions live in local attention."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from longloom.common.nn.layers import table
from longloom.reformer.config import ModelConfig


class AxialPositions(nnx.Module):
    """Writes a position in mixed radix and joins one table row for each digit."""

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs):
        axes = zip(config.axial_shape, config.axial_widths, strict=True)
        self.tables = nnx.List([table(("position", rows), width, rngs) for rows, width in axes])

    def __call__(self, positions: Int[Array, " time"]) -> Float[Array, "time width"]:
        tables = [rows[...] for rows in self.tables]
        digits = jnp.unravel_index(positions, tuple(len(rows) for rows in tables))
        return jnp.concatenate([rows[i] for rows, i in zip(tables, digits, strict=True)], axis=-1)


class LearnedPositions(nnx.Module):
    """One trainable row for each position, starting as sinusoids."""

    def __init__(self, config: ModelConfig):
        features = jnp.arange(config.width)
        rates = 10_000.0 ** (-(features - features % 2) / config.width)
        angles = jnp.arange(config.max_length)[:, None] * rates
        rows = jnp.where(features % 2, jnp.cos(angles), jnp.sin(angles))
        self.table = nnx.Param(rows.astype(jnp.float32), axes=("position", "embed"))

    def __call__(self, positions: Int[Array, " time"]) -> Float[Array, "time width"]:
        # Padding up to a whole chunk may run past the table; nothing reads it.
        return jnp.take(self.table[...], positions, axis=0, mode="clip")


def build_positions(config: ModelConfig, rngs: nnx.Rngs) -> nnx.Module | None:
    if config.positions == "axial":
        return AxialPositions(config, rngs)
    return LearnedPositions(config) if config.positions == "learned" else None
