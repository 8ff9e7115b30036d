"""The output layer, and its loss: at once, or a block at a time so that few logits exist."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Int

from longloom.common.nn import blocks
from longloom.common.nn.blocks import TimeBlock
from longloom.common.nn.layers import drop, linear, upcast
from longloom.common.nn.match_index import Candidates
from longloom.common.nn.match_model import MatchMixture, Prediction
from longloom.common.nn.norms import LayerNorm
from longloom.reformer.config import ModelConfig
from longloom.reformer.reversible import Pair


class Targets(NamedTuple):
    tokens: Int[Array, "batch time 1"]
    candidates: Candidates | None


class Head(nnx.Module):
    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        both, vocab = ("embed", 2 * config.width), ("vocab", config.vocab_size)
        self.norm = LayerNorm(2 * config.width, config.norm_epsilon)
        self.out = linear(both, vocab, bias=True, zero=config.zero_outputs, dtype=dtype, rngs=rngs)
        self.mixture = config.matching and MatchMixture(config.matching, both[1], dtype, rngs)

    def __call__(
        self, streams: Pair, dropout: Array | None, candidates: Candidates | None
    ) -> Prediction:
        hidden = drop(self.norm(jnp.concatenate(streams, axis=-1)), dropout)
        logits = upcast(self.out(hidden))
        return self.mixture(hidden, logits, candidates) if self.mixture else Prediction(logits)


def whole_losses(head: Head, streams: Pair, targets: Targets, dropout: Array | None) -> Array:
    return head(streams, dropout, targets.candidates).losses(targets.tokens[..., 0])[..., None]


def _read(block: TimeBlock, arrays: Any) -> Any:
    return jax.tree.map(block.read, arrays)


def _losses_in_blocks(
    size: int, head: Head, streams: Pair, targets: Targets, dropout: Array | None
) -> Array:
    return blocks.assemble(
        lambda block: whole_losses(head, _read(block, streams), _read(block, targets), dropout),
        streams.x,
        streams.x.shape[1],
        size,
    )


def _losses_backward(size: int, saved: Any, dlosses: Array) -> Any:
    head, streams, targets, dropout = saved

    def body(block: TimeBlock, carry: Any) -> Any:
        dhead, dstreams = carry
        _, pull = jax.vjp(
            lambda head, streams: whole_losses(head, streams, _read(block, targets), dropout),
            head,
            _read(block, streams),
        )
        dblock_head, dblock = pull(block.read(dlosses))
        return blocks.add_trees(dhead, dblock_head), jax.tree.map(block.write, dstreams, dblock)

    zeros = blocks.zeros_like((head, streams))
    return *blocks.fold(body, zeros, streams.x.shape[1], size), None, None


blocked_losses = jax.custom_vjp(_losses_in_blocks, nondiff_argnums=(0,))
blocked_losses.defvjp(
    lambda size, *inputs: (_losses_in_blocks(size, *inputs), inputs), _losses_backward
)
