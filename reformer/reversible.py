"""The reversible stack: one custom backward pass that rebuilds activations as it goes down.

With streams (total, x), each sublayer f gives (x, total + f(x)), so the pair before it is
(x' - f(total'), total'). Only the last pair is kept, with whatever a sublayer must replay.
"""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from longloom.common.nn import blocks, fsdp
from longloom.common.nn.blocks import TimeBlock
from longloom.common.nn.rngs import RowRngs
from longloom.common.nn.tiling import tiling
from longloom.reformer.config import ModelConfig

Stream = Float[Array, "batch time width"]
Real = Bool[Array, "batch time 1"]


class Pair(NamedTuple):
    """The two streams, or their gradients: a sublayer reads `x` and adds to `total`."""

    total: Stream
    x: Stream

    def swapped(self) -> "Pair":
        return Pair(self.x, self.total)


class Sublayer(nnx.Module, abc.ABC):
    """Half a layer. `real` is False at padding, and `draws` is what `draw` returned."""

    config: ModelConfig

    @abc.abstractmethod
    def draw(self, rngs: RowRngs) -> Any:
        """Returns every random array that a pass needs, so both passes see the same ones."""

    @abc.abstractmethod
    def __call__(self, x: Stream, real: Real, draws: Any) -> Stream:
        """Returns f(x), computed over the whole sequence at once."""

    @abc.abstractmethod
    def add(self, streams: Pair, real: Real, draws: Any) -> tuple[Stream, Any]:
        """Returns total + f(x), computed block by block, and what `undo` must replay."""

    @abc.abstractmethod
    def undo(
        self, streams: Pair, grads: Pair, real: Real, draws: Any, replay: Any
    ) -> tuple[Stream, Stream, Self]:
        """Returns total - f(x), the whole gradient of x, and the gradient of the parameters."""

    @abc.abstractmethod
    def empty_cache(self, batch: int, capacity: int) -> Any:
        """Returns the state with which `decode` starts a sequence of up to `capacity` tokens."""

    @abc.abstractmethod
    def decode(self, x: Stream, position: Array, draws: Any, cache: Any) -> tuple[Stream, Any]:
        """Returns f(x) at one position, and the cache for the next."""

    def block_size(self, x: Stream, unit: int = 1) -> int:
        """Returns the positions in a block: a multiple of `unit`."""
        tokens = self.config.block_tokens * tiling().reformer_blocks
        return max(1, tokens // (x.shape[0] * unit)) * unit


class WindowedSublayer(Sublayer):
    """A sublayer whose output in a block depends on that block and a halo just before it."""

    @abc.abstractmethod
    def halo(self, length: int) -> int:
        """Returns how many earlier positions a block needs."""

    @abc.abstractmethod
    def window(self, x: Stream, real: Real, draws: Any) -> Stream:
        """Returns f at all positions of x but those of the halo in front."""

    def __call__(self, x: Stream, real: Real, draws: Any) -> Stream:
        return self.window(*self._read(TimeBlock(0, x.shape[1]), x, real), draws)

    def add(self, streams: Pair, real: Real, draws: Any) -> tuple[Stream, None]:
        def body(block: TimeBlock, total: Stream) -> Stream:
            return block.add(total, self.window(*self._read(block, streams.x, real), draws))

        return self._fold(body, streams.total, streams.x), None

    def undo(
        self, streams: Pair, grads: Pair, real: Real, draws: Any, replay: None
    ) -> tuple[Stream, Stream, Self]:
        halo = self.halo(streams.x.shape[1])

        def body(
            block: TimeBlock, carry: tuple[Stream, Stream, Self]
        ) -> tuple[Stream, Stream, Self]:
            total, dx, dself = carry
            x, is_real = self._read(block, streams.x, real)
            out, pull = jax.vjp(lambda layer, x: layer.window(x, is_real, draws), self, x)
            dlayer, dwindow = pull(block.read(grads.total))
            dx = block.add(dx, dwindow[:, halo:])
            if halo:
                dx = _before(block, halo).add(dx, dwindow[:, :halo])
            return block.add(total, -out), dx, blocks.add_trees(dself, dlayer)

        return self._fold(body, (streams.total, grads.x, blocks.zeros_like(self)), streams.x)

    def _fold(self, body: Any, carry: Any, x: Stream) -> Any:
        length = x.shape[1]
        return blocks.fold(body, carry, length, self.block_size(x, self.halo(length) or 1))

    def _read(self, block: TimeBlock, x: Stream, real: Real) -> tuple[Stream, Real]:
        halo = self.halo(x.shape[1])
        if not halo:
            return block.read(x), block.read(real)
        before = _before(block, halo)
        return (
            jnp.concatenate([before.read(x), block.read(x)], axis=1),
            jnp.concatenate([before.read(real) & (block.start > 0), block.read(real)], axis=1),
        )


def _before(block: TimeBlock, size: int) -> TimeBlock:
    """The first block has no halo, so it gets a stand-in that `_read` marks as padding."""
    return TimeBlock(jnp.maximum(block.start - size, 0), size)


def stored_stack(layers: Sequence[Sublayer], x: Stream, real: Real, draws: Sequence[Any]) -> Pair:
    """The stack under ordinary autodiff: no recomputation, and memory that grows with depth."""
    streams = Pair(x, x)
    for layer, drawn in zip(layers, draws, strict=True):
        streams = Pair(streams.x, streams.total + layer(streams.x, real, drawn))
    return streams


def forward(
    layers: Sequence[Sublayer], x: Stream, real: Real, draws: Sequence[Any]
) -> tuple[Pair, list[Any]]:
    """Returns the last streams and what each sublayer must replay."""
    streams, replays = Pair(x, x), []
    for layer, drawn in zip(layers, draws, strict=True):
        total, replay = fsdp.whole(layer).add(streams, real, drawn)
        streams = Pair(streams.x, total)
        replays.append(replay)
    return streams, replays


def backward(
    layers: Sequence[Sublayer],
    streams: Pair,
    grads: Pair,
    real: Real,
    draws: Sequence[Any],
    replays: Sequence[Any],
) -> tuple[Pair, Pair, list[Sublayer]]:
    """Returns the first streams, their gradients, and the gradients of the sublayers."""
    dlayers: list[Sublayer] = []
    for layer, drawn, replay in reversed(list(zip(layers, draws, replays, strict=True))):
        streams, grads = streams.swapped(), grads.swapped()
        if fsdp.has_splits(layer):  # Or XLA would keep what the forward pass has gathered.
            layer = fsdp.after(layer, (grads, dlayers[-1:]))
        whole, scatter = jax.vjp(fsdp.whole, layer)
        total, dx, dlayer = whole.undo(streams, grads, real, drawn, replay)
        streams, grads = Pair(total, streams.x), Pair(grads.total, dx)
        dlayers.extend(scatter(dlayer))
    return streams, grads, dlayers[::-1]


@jax.custom_vjp
def reversible_stack(layers: list[Sublayer], x: Stream, real: Real, draws: list[Any]) -> Pair:
    """The same function as `stored_stack`, in memory that does not grow with depth."""
    return forward(layers, x, real, draws)[0]


def _stack_forward(layers: list[Sublayer], x: Stream, real: Real, draws: list[Any]) -> Any:
    streams, replays = forward(layers, x, real, draws)
    return streams, (layers, streams, real, draws, replays)


def _stack_backward(saved: Any, grads: Pair) -> Any:
    layers, streams, *context = saved
    _, grads, dlayers = backward(layers, streams, grads, *context)
    return dlayers, grads.total + grads.x, None, None


reversible_stack.defvjp(_stack_forward, _stack_backward)
