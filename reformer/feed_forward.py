"""The feed-forward sublayer."""

from typing import NamedTuple

from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from longloom.common.nn.layers import ACTIVATIONS, drop, linear
from longloom.common.nn.norms import LayerNorm
from longloom.common.nn.rngs import RowRngs
from longloom.reformer.config import ModelConfig
from longloom.reformer.reversible import Real, Stream, WindowedSublayer


class Draws(NamedTuple):
    hidden: Float[Array, "batch 1 ff_width"] | None
    output: Float[Array, "batch 1 width"] | None


class FeedForward(WindowedSublayer):
    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        embed, mlp = ("embed", config.width), ("mlp", config.ff_width)
        self.config = config
        self.norm = LayerNorm(config.width, config.norm_epsilon)
        self.up = linear(embed, mlp, bias=True, dtype=dtype, rngs=rngs)
        self.down = linear(mlp, embed, bias=True, zero=config.zero_outputs, dtype=dtype, rngs=rngs)

    def draw(self, rngs: RowRngs) -> Draws:
        config = self.config
        return Draws(
            rngs.fork(0).row_dropout(config.dropout, 1, config.ff_width),
            rngs.fork(1).row_dropout(config.dropout, 1, config.width),
        )

    def halo(self, length: int) -> int:
        return 0

    def window(self, x: Stream, real: Real | None, draws: Draws) -> Stream:
        hidden = ACTIVATIONS[self.config.activation](drop(self.up(self.norm(x)), draws.hidden))
        return drop(self.down(hidden).astype(x.dtype), draws.output)

    def empty_cache(self, batch: int, capacity: int) -> None:
        return None

    def decode(self, x: Stream, position: Array, draws: Draws, cache: None) -> tuple[Stream, None]:
        return self.window(x, None, draws), None
