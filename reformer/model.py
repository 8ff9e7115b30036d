"""The Reformer language model (Kitaev, Kaiser and Levskaya, 2020)."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from longloom.common.nn import blocks
from longloom.common.nn.blocks import TimeBlock
from longloom.common.nn.layers import drop, linear, table, upcast
from longloom.common.nn.ngrams import Ngrams, Recent
from longloom.common.nn.norms import LayerNorm
from longloom.common.nn.parameters import AbstractModel
from longloom.common.nn.rngs import RowRngs
from longloom.reformer.config import ModelConfig
from longloom.reformer.feed_forward import FeedForward
from longloom.reformer.local import LocalAttention
from longloom.reformer.lsh import LSHAttention
from longloom.reformer.positions import build_positions
from longloom.reformer.reversible import Pair, Stream, Sublayer, reversible_stack, stored_stack

Tokens = Int[Array, "batch time"]
Mask = Bool[Array, "batch time"]


class Draws(NamedTuple):
    """Every random array of one pass: dropout masks and hash matrices."""

    embedding: Array | None
    positions: Array | None
    sublayers: list[Any]
    output: Array | None


class Cache(NamedTuple):
    position: Int[Array, ""]
    draws: Draws
    sublayers: list[Any]
    recent: Recent | None


class Layer(nnx.Module):
    def __init__(self, kind: str, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        self.attention = (LSHAttention if kind == "lsh" else LocalAttention)(config, dtype, rngs)
        self.feed_forward = FeedForward(config, dtype, rngs)


class Head(nnx.Module):
    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        both, vocab = ("embed", 2 * config.width), ("vocab", config.vocab_size)
        self.norm = LayerNorm(2 * config.width, config.norm_epsilon)
        self.out = linear(both, vocab, bias=True, zero=config.zero_outputs, dtype=dtype, rngs=rngs)

    def __call__(self, streams: Pair, dropout: Array | None) -> Float[Array, "batch time vocab"]:
        return upcast(self.out(drop(self.norm(jnp.concatenate(streams, axis=-1)), dropout)))


class Reformer(nnx.Module):
    """Predicts each token of a row from those before it. `real` is False at padding."""

    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        self.config = config
        self.embedding = table(("vocab", config.vocab_size), config.width, rngs)
        self.positions = build_positions(config, rngs)
        self.layers = nnx.List([Layer(kind, config, dtype, rngs) for kind in config.kinds])
        self.head = Head(config, dtype, rngs)
        sizes = config.ngrams, config.ngram_rows, config.width
        self.ngrams = Ngrams(*sizes, rngs) if config.ngrams else None

    @property
    def sublayers(self) -> list[Sublayer]:
        return [half for layer in self.layers for half in (layer.attention, layer.feed_forward)]

    def draw(self, rngs: RowRngs) -> Draws:
        rate, width = self.config.dropout, self.config.width
        return Draws(
            embedding=rngs.fork(0).row_dropout(rate, 1, width),
            positions=rngs.fork(1).row_dropout(rate, 1, width),
            sublayers=[half.draw(rngs.fork(3 + i)) for i, half in enumerate(self.sublayers)],
            output=rngs.fork(2).row_dropout(rate, 1, 2 * width),
        )

    def logits(self, tokens: Tokens, real: Mask, draws: Draws) -> Float[Array, "batch time vocab"]:
        return self.head(self._streams(tokens, real, draws), draws.output)[:, : tokens.shape[1]]

    def token_losses(self, tokens: Tokens, real: Mask, draws: Draws) -> Float[Array, "batch time"]:
        """Returns each token's loss in nats, without ever holding all the logits."""
        streams = self._streams(tokens, real, draws)
        targets = _pad(tokens, streams.x.shape[1])[..., None]
        if self._stores(tokens):
            losses = _losses(self.head, streams, targets, draws.output)
        else:
            size = self.layers[0].feed_forward.block_size(streams.x)
            losses = _blocked_losses(size, self.head, streams, targets, draws.output)
        return losses[:, : tokens.shape[1], 0]

    def score(self, tokens: Tokens, real: Mask) -> Float[Array, "batch time"]:
        """Returns the losses without dropout, under the hash matrices that decoding uses."""
        return self.token_losses(tokens, real, self.draw(RowRngs.fixed(len(tokens))))

    def empty_cache(self, batch: int, capacity: int) -> Cache:
        self.config.require_fits(capacity, "The prompt with its continuation")
        caches = [half.empty_cache(batch, capacity) for half in self.sublayers]
        recent = self.ngrams.nothing_yet(batch) if self.ngrams else None
        return Cache(jnp.int32(0), self.draw(RowRngs.fixed(batch)), caches, recent)

    def prefill(self, previous: Tokens, cache: Cache) -> Cache:
        def read(cache: Cache, ids: Array) -> tuple[Cache, None]:
            return self.decode(ids, cache)[1], None

        return jax.lax.scan(read, cache, previous.T)[0]

    def decode(
        self, previous: Int[Array, " batch"], cache: Cache
    ) -> tuple[Float[Array, "batch vocab"], Cache]:
        """Returns the logits of the next token. At the first position, `previous` is id 0."""
        position, draws, caches = cache.position, cache.draws, []
        x, recent = self._embed(previous[:, None], position[None], draws, cache.recent)
        streams = Pair(x, x)
        for half, drawn, kept in zip(self.sublayers, draws.sublayers, cache.sublayers, strict=True):
            out, kept = half.decode(streams.x, position, drawn, kept)
            streams = Pair(streams.x, streams.total + out)
            caches.append(kept)
        return self.head(streams, None)[:, 0], Cache(position + 1, draws, caches, recent)

    def _streams(self, tokens: Tokens, real: Mask, draws: Draws) -> Pair:
        self.config.require_fits(tokens.shape[1], "A row")
        length = _padded_length(self.config, tokens.shape[1])
        shifted = jnp.pad(jnp.where(real, tokens, 0)[:, :-1], ((0, 0), (1, 0)))
        x, _ = self._embed(_pad(shifted, length), jnp.arange(length), draws)
        stack = stored_stack if self._stores(tokens) else reversible_stack
        return stack(self.sublayers, x, _pad(real, length)[..., None], draws.sublayers)

    def _stores(self, tokens: Tokens) -> bool:
        return tokens.size <= self.config.stored_tokens

    def _embed(
        self,
        tokens: Tokens,
        positions: Int[Array, " time"],
        draws: Draws,
        recent: Recent | None = None,
    ) -> tuple[Stream, Recent | None]:
        x = self.embedding[...][tokens]
        if self.ngrams:
            spelled, recent = self.ngrams(tokens, recent)
            x += spelled
        x = drop(x, draws.embedding)
        if self.positions is not None:
            x += drop(self.positions(positions), draws.positions)
        return x, recent


def abstract_model(config: ModelConfig, dtype: DTypeLike = jnp.float32) -> AbstractModel[Reformer]:
    return AbstractModel(lambda rngs: Reformer(config, dtype, rngs))


def _pad(x: Array, length: int) -> Array:
    return jnp.pad(x, ((0, 0), (0, length - x.shape[1])))


def _padded_length(config: ModelConfig, length: int) -> int:
    """Rounds up to whole chunks. A local chunk longer than the row shrinks to fit instead."""
    if "lsh" in config.attention:
        length += -length % config.lsh_chunk
    if "local" in config.attention and length > config.local_chunk:
        lsh_chunk = config.lsh_chunk if "lsh" in config.attention else 1
        length += -length % math.lcm(config.local_chunk, lsh_chunk)
    return length


def _losses(head: Head, streams: Pair, targets: Array, dropout: Array | None) -> Array:
    logits = head(streams, dropout)
    return optax.softmax_cross_entropy_with_integer_labels(logits, targets[..., 0])[..., None]


def _read(block: TimeBlock, streams: Pair) -> Pair:
    return Pair(*map(block.read, streams))


def _losses_in_blocks(
    size: int, head: Head, streams: Pair, targets: Array, dropout: Array | None
) -> Array:
    return blocks.assemble(
        lambda block: _losses(head, _read(block, streams), block.read(targets), dropout),
        streams.x,
        targets.shape[1],
        size,
    )


def _losses_backward(size: int, saved: Any, dlosses: Array) -> Any:
    head, streams, targets, dropout = saved

    def body(block: TimeBlock, carry: Any) -> Any:
        dhead, dstreams = carry
        _, pull = jax.vjp(
            lambda head, streams: _losses(head, streams, block.read(targets), dropout),
            head,
            _read(block, streams),
        )
        dblock_head, dblock = pull(block.read(dlosses))
        return blocks.add_trees(dhead, dblock_head), jax.tree.map(block.write, dstreams, dblock)

    zeros = blocks.zeros_like((head, streams))
    return *blocks.fold(body, zeros, targets.shape[1], size), None, None


_blocked_losses = jax.custom_vjp(_losses_in_blocks, nondiff_argnums=(0,))
_blocked_losses.defvjp(
    lambda size, *inputs: (_losses_in_blocks(size, *inputs), inputs), _losses_backward
)
