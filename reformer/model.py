"""The Reformer language model (Kitaev, Kaiser and Levskaya, 2020)."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from longloom.common.nn import fsdp, match_index
from longloom.common.nn.inputs import WithInputs
from longloom.common.nn.layers import drop, table
from longloom.common.nn.lines import Line
from longloom.common.nn.match_index import Candidates, MatchIndex
from longloom.common.nn.ngrams import Recent
from longloom.common.nn.parameters import AbstractModel
from longloom.common.nn.rngs import RowRngs
from longloom.reformer.config import ModelConfig
from longloom.reformer.feed_forward import FeedForward
from longloom.reformer.head import Head, Targets, blocked_losses, whole_losses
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
    line: Line | None
    matches: MatchIndex | None


class Layer(nnx.Module):
    def __init__(self, kind: str, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        self.attention = (LSHAttention if kind == "lsh" else LocalAttention)(config, dtype, rngs)
        self.feed_forward = FeedForward(config, dtype, rngs)


class Reformer(WithInputs):
    """Predicts each token of a row from those before it. `real` is False at padding."""

    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        self.config = config
        self.embedding = table(("vocab", config.vocab_size), config.width, rngs)
        self.positions = build_positions(config, rngs)
        self.layers = nnx.List([Layer(kind, config, dtype, rngs) for kind in config.kinds])
        self.head = Head(config, dtype, rngs)
        self.build_inputs(config, dtype, rngs)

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
        candidates = self._candidates(tokens, real, None)
        streams = self._streams(tokens, real, draws, candidates)
        return self.head(streams, draws.output, candidates).logits()[:, : tokens.shape[1]]

    def token_losses(
        self, tokens: Tokens, real: Mask, draws: Draws, candidates: Candidates | None = None
    ) -> Float[Array, "batch time"]:
        """Returns each token's loss in nats, without ever holding all the logits."""
        candidates = self._candidates(tokens, real, candidates)
        streams = self._streams(tokens, real, draws, candidates)
        targets = Targets(_pad(tokens, streams.x.shape[1])[..., None], candidates)
        if self._stores(tokens):
            losses = whole_losses(self.head, streams, targets, draws.output)
        else:
            size = self.layers[0].feed_forward.block_size(streams.x)
            losses = blocked_losses(size, fsdp.whole(self.head), streams, targets, draws.output)
        return losses[:, : tokens.shape[1], 0]

    def score(
        self, tokens: Tokens, real: Mask, candidates: Candidates | None = None
    ) -> Float[Array, "batch time"]:
        """Returns the losses without dropout, under the hash matrices that decoding uses."""
        return self.token_losses(tokens, real, self.draw(RowRngs.fixed(len(tokens))), candidates)

    def ngram_ids(self, tokens: Tokens, real: Mask) -> Array:
        assert self.ngrams
        return self.ngrams.ids(self._inputs(tokens, real), None)[0]

    def empty_cache(self, batch: int, capacity: int) -> Cache:
        self.config.require_fits(capacity, "The prompt with its continuation")
        caches = [half.empty_cache(batch, capacity) for half in self.sublayers]
        recent, line = self.nothing_read(batch)
        index = match_index.empty_index(self.config.matching, batch, capacity)
        return Cache(jnp.int32(0), self.draw(RowRngs.fixed(batch)), caches, recent, line, index)

    def prefill(self, previous: Tokens, cache: Cache) -> Cache:
        def read(cache: Cache, ids: Array) -> tuple[Cache, None]:
            return self.decode(ids, cache)[1], None

        return jax.lax.scan(read, cache, previous.T)[0]

    def decode(
        self, previous: Int[Array, " batch"], cache: Cache
    ) -> tuple[Float[Array, "batch vocab"], Cache]:
        """Returns the logits of the next token. At the first position, `previous` is id 0."""
        position, draws, caches = cache.position, cache.draws, []
        index, candidates = match_index.read(self.config.matching, cache.matches, previous[:, None])
        x, recent, line = self._embed(
            previous[:, None], position[None], draws, candidates, cache.recent, cache.line
        )
        streams = Pair(x, x)
        for half, drawn, kept in zip(self.sublayers, draws.sublayers, cache.sublayers, strict=True):
            out, kept = half.decode(streams.x, position, drawn, kept)
            streams = Pair(streams.x, streams.total + out)
            caches.append(kept)
        logits = self.head(streams, None, candidates).logits()[:, 0]
        return logits, Cache(position + 1, draws, caches, recent, line, index)

    def _inputs(self, tokens: Tokens, real: Mask) -> Tokens:
        shifted = jnp.pad(jnp.where(real, tokens, 0)[:, :-1], ((0, 0), (1, 0)))
        return _pad(shifted, _padded_length(self.config, tokens.shape[1]))

    def _candidates(
        self, tokens: Tokens, real: Mask, given: Candidates | None
    ) -> Candidates | None:
        """Unless they are given, matches come from the row itself."""
        inputs, matching = self._inputs(tokens, real), self.config.matching
        if given is not None:
            return _pad(given, inputs.shape[1])
        index = match_index.empty_index(matching, *inputs.shape)
        return match_index.read(matching, index, inputs)[1]

    def _streams(
        self, tokens: Tokens, real: Mask, draws: Draws, candidates: Candidates | None
    ) -> Pair:
        self.config.require_fits(tokens.shape[1], "A row")
        inputs = self._inputs(tokens, real)
        length = inputs.shape[1]
        x, _, _ = self._embed(inputs, jnp.arange(length), draws, candidates)
        stack = stored_stack if self._stores(tokens) else reversible_stack
        return stack(self.sublayers, x, _pad(real, length)[..., None], draws.sublayers)

    def _stores(self, tokens: Tokens) -> bool:
        return tokens.size <= self.config.stored_tokens

    def _embed(
        self,
        tokens: Tokens,
        positions: Int[Array, " time"],
        draws: Draws,
        candidates: Candidates | None,
        recent: Recent | None = None,
        line: Line | None = None,
    ) -> tuple[Stream, Recent | None, Line | None]:
        x = self.embedding[...][tokens]
        x, recent, line = self.add_inputs(x, tokens, candidates, recent, line)
        x = drop(x, draws.embedding)
        if self.positions is not None:
            x += drop(self.positions(positions), draws.positions)
        return x, recent, line


def abstract_model(config: ModelConfig, dtype: DTypeLike = jnp.float32) -> AbstractModel[Reformer]:
    return AbstractModel(lambda rngs: Reformer(config, dtype, rngs))


def _pad(x: Array, length: int) -> Array:
    widths = [(0, 0)] * x.ndim
    widths[1] = 0, length - x.shape[1]
    return jnp.pad(x, widths)


def _padded_length(config: ModelConfig, length: int) -> int:
    """Rounds up to whole chunks. A local chunk longer than the row shrinks to fit instead."""
    if "lsh" in config.attention:
        length += -length % config.lsh_chunk
    if "local" in config.attention and length > config.local_chunk:
        lsh_chunk = config.lsh_chunk if "lsh" in config.attention else 1
        length += -length % math.lcm(config.local_chunk, lsh_chunk)
    return length
