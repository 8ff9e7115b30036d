"""The decoder: Transformer-XL with a sliding window, kNN memory and block recurrence."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from longloom.common.language.network import next_token_losses
from longloom.common.nn import fsdp, match_index
from longloom.common.nn.blocks import TimeBlock
from longloom.common.nn.inputs import WithInputs
from longloom.common.nn.layers import table, upcast
from longloom.common.nn.lines import Line, unknown_line
from longloom.common.nn.match_index import Candidates, MatchIndex
from longloom.common.nn.match_model import MatchMixture, Prediction
from longloom.common.nn.ngrams import Recent
from longloom.common.nn.norms import RMSNorm
from longloom.common.nn.parameters import AbstractModel
from longloom.common.nn.products import matmul
from longloom.common.nn.rngs import RowRngs
from longloom.htrans import memory, positions
from longloom.htrans.attention import KeysAndValues
from longloom.htrans.config import ModelConfig
from longloom.htrans.dense import MLP, dense
from longloom.htrans.layer import Carried, Layer, Rows, Stream, dropped

Logits = Float[Array, "batch time vocab"]


class Context(NamedTuple):
    """All that one segment hands to the next. Every array's first axis is rows."""

    layers: list[Carried]
    begun: Bool[Array, " batch"]
    """False in a row that has read nothing yet."""
    recent: Recent | None
    line: Line | None


class Cache(NamedTuple):
    """The state of decoding, in which all rows are at the same position."""

    position: Int[Array, ""]
    layers: list[Carried]
    pending: list[KeysAndValues]
    offered: list[KeysAndValues | None]
    recent: Recent | None
    line: Line | None
    matches: MatchIndex | None


class Decoder(WithInputs):
    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        embed, vocab = ("embed", config.width), ("vocab", config.vocab_size)
        self.config, self.dtype = config, dtype
        self.embedding = table(vocab, config.width, rngs, config.embedding_deviation)
        self.layers = nnx.List([Layer(config, i, dtype, rngs) for i in range(config.layers)])
        self.norm = RMSNorm(config.width, config.norm_epsilon) if config.final_norm else None
        hidden = config.final_mlp_width
        self.mlp = MLP(config, embed, hidden, dtype, rngs) if hidden else None
        zero = config.zero_outputs
        self.out = None if config.tied_output else dense(embed, vocab, dtype, rngs, zero=zero)
        self.build_inputs(config, dtype, rngs)
        matching = config.matching
        self.mixture = matching and MatchMixture(matching, config.width, dtype, rngs)

    def empty_context(self, batch: int) -> Context:
        layers = [layer.empty(batch) for layer in self.layers]
        return Context(layers, jnp.zeros(batch, bool), *self.nothing_read(batch))

    def near_context(self, context: Context) -> Context:
        """Keeps the windows, and forgets the memory and the recurrent state."""
        fresh = self._begun(self.empty_context(len(context.begun)).layers, context.begun)
        both = zip(fresh, context.layers, strict=True)
        return context._replace(layers=[new._replace(past=old.past) for new, old in both])

    def ngram_ids(self, inputs: Int[Array, "batch time"], start: Rows, context: Context) -> Array:
        assert self.ngrams
        return self.ngrams.ids(inputs, _recent(context, start))[0]

    def __call__(
        self,
        inputs: Int[Array, "batch time"],
        start: Rows,
        context: Context,
        rngs: RowRngs,
        candidates: Candidates | None = None,
    ) -> tuple[Logits, Context]:
        prediction, context = self.predict(inputs, start, context, rngs, candidates)
        return prediction.logits(), context

    def predict(
        self,
        inputs: Int[Array, "batch time"],
        start: Rows,
        context: Context,
        rngs: RowRngs,
        candidates: Candidates | None,
    ) -> tuple[Prediction, Context]:
        """Reads a segment. `start` marks the rows in which it is a document's first."""
        config, start = self.config, start | ~context.begun
        carried = self._begun(jax.lax.stop_gradient(context.layers), start)
        places = jnp.arange(config.segment)
        recent, line = _recent(context, start), _line(context, start)
        x, recent, line = self._embed(inputs, places, recent, line, candidates)

        def one_stretch(carried: list[Carried], inputs: Any) -> Any:
            x, number = inputs
            visible = self._past_visible(~start | (number > 0))
            fed_back, after = self._fed_back(self._offered(carried)), []
            for i, (layer, kept) in enumerate(zip(self.layers, carried, strict=True)):
                own = rngs.fork(1 + i).fork(number)
                x, kept = fsdp.releasing(Layer.__call__, layer, x, kept, visible, fed_back, own)
                after.append(kept)
            return after, x

        count = config.segment // config.stretch
        if count == 1:
            carried, x = one_stretch(carried, (x, 0))
        else:
            stretches = x.reshape(len(x), count, -1, config.width).swapaxes(0, 1), jnp.arange(count)
            unroll = not config.scans(config.segment)
            carried, out = jax.lax.scan(one_stretch, carried, stretches, unroll=unroll)
            x = out.swapaxes(0, 1).reshape(x.shape)
        prediction = self._head(x, rngs.fork(0), candidates)
        return prediction, Context(carried, jnp.ones_like(start), recent, line)

    def score(
        self, tokens: Int[Array, "batch time"], real: Bool[Array, "batch time"]
    ) -> Float[Array, "batch time"]:
        """Reads each row as a document, a segment at a time."""
        (rows, length), segment = tokens.shape, self.config.segment
        start_token = "no_start_token" not in self.config.quirks
        tokens = jnp.pad(tokens, ((0, 0), (int(start_token), 0)))
        inputs = jnp.pad(tokens, ((0, 0), (0, -tokens.shape[1] % segment)))

        segments = inputs.reshape(rows, -1, segment).swapaxes(0, 1)
        _, logits = jax.lax.scan(self._read, self.empty_cache(*inputs.shape), segments)
        logits = logits.swapaxes(0, 1).reshape(*inputs.shape, -1)
        return next_token_losses(logits[:, : tokens.shape[1]], tokens)[:, -length:]

    def empty_cache(self, batch: int, capacity: int) -> Cache:
        """Only the index of matches grows with `capacity`, and only up to its reach."""
        context = self.empty_context(batch)
        carried = self._begun(context.layers, jnp.ones(batch, bool))
        pending = [layer.blank(batch, self.config.stretch) for layer in self.layers]
        matching = self.config.matching
        index = match_index.empty_index(matching, batch, capacity + 1)
        if "no_start_token" in self.config.quirks:  # The first token comes without a prediction.
            index, _ = match_index.read(matching, index, jnp.zeros((batch, 1), jnp.int32))
        offered = self._offered(carried)
        return Cache(jnp.int32(0), carried, pending, offered, context.recent, context.line, index)

    def prefill(self, inputs: Int[Array, "batch segment"], cache: Cache) -> Cache:
        """Reads a whole segment of a prompt at once. The cache must be at a segment's border."""
        return self._read(cache, inputs)[0]

    def _read(self, cache: Cache, inputs: Int[Array, "batch segment"]) -> tuple[Cache, Logits]:
        index, candidates = match_index.read(self.config.matching, cache.matches, inputs)
        start = jnp.full(len(inputs), cache.position == 0)
        context = Context(cache.layers, ~start, cache.recent, cache.line)
        logits, context = self(inputs, start, context, RowRngs.fixed(len(inputs)), candidates)
        carried = self._begun(context.layers, jnp.zeros_like(start))
        position = cache.position + self.config.segment
        offered = self._offered(carried)
        cache = Cache(
            position, carried, cache.pending, offered, context.recent, context.line, index
        )
        return cache, logits

    def decode(
        self, previous: Int[Array, " batch"], cache: Cache
    ) -> tuple[Float[Array, "batch vocab"], Cache]:
        config, position = self.config, cache.position
        index, candidates = match_index.read(config.matching, cache.matches, previous[:, None])
        places = position[None] % config.segment
        x, recent, line = self._embed(
            previous[:, None], places, cache.recent, cache.line, candidates
        )
        place = position % config.stretch
        visible = self._past_visible(jnp.full(len(previous), position >= config.window))
        pending = []
        by_layer = zip(self.layers, cache.layers, cache.pending, cache.offered, strict=True)
        for layer, carried, so_far, offered in by_layer:
            x, so_far = layer.decode(x, place, carried, so_far, visible, offered)
            pending.append(so_far)
        cache = jax.lax.cond(
            (position + 1) % config.window == 0,
            lambda cache: self._end_window(cache, visible),
            lambda cache: cache,
            cache._replace(pending=pending, matches=None),  # A branch would copy the index.
        )
        logits = self._head(x, RowRngs.fixed(len(previous)), candidates).logits()[:, 0]
        return logits, cache._replace(
            position=position + 1, recent=recent, line=line, matches=index
        )

    def _end_window(self, cache: Cache, visible: Rows | None) -> Cache:
        config, done = self.config, cache.position % self.config.stretch + 1
        window = TimeBlock(done - config.window, config.window)
        carried = [
            layer.end_window(kept, jax.tree.map(window.read, pending), visible)
            for layer, kept, pending in zip(self.layers, cache.layers, cache.pending, strict=True)
        ]
        carried = self._begun(carried, jnp.zeros(len(cache.pending[0].keys), bool))
        fresh = self._offered(carried)

        def end_stretch() -> Cache:
            layers = [
                kept._replace(ring=kept.ring and memory.written(kept.ring, pending))
                for kept, pending in zip(carried, cache.pending, strict=True)
            ]
            return cache._replace(layers=layers, offered=fresh)

        def go_on() -> Cache:
            """What is fed back changes only between stretches."""
            both = zip(self.layers, fresh, cache.offered, strict=True)
            offered = [new if layer.recurrence else old for layer, new, old in both]
            return cache._replace(layers=carried, offered=offered)

        return jax.lax.cond(done == config.stretch, end_stretch, go_on)

    def _begun(self, carried: list[Carried], start: Rows) -> list[Carried]:
        return [layer.begun(kept, start) for layer, kept in zip(self.layers, carried, strict=True)]

    def _past_visible(self, has_past: Rows) -> Rows | None:
        if not self.config.cache:
            return jnp.zeros_like(has_past)
        return None if "unmasked_empty" in self.config.quirks else has_past

    def _offered(self, carried: list[Carried]) -> list[KeysAndValues | None]:
        """Returns what each layer's tokens read of a state: its own, the fed-back one, or none."""
        own = [
            layer.recurrence.offered(kept.state)
            if layer.recurrence and kept.state is not None
            else None
            for layer, kept in zip(self.layers, carried, strict=True)
        ]
        return [offered or self._fed_back(own) for offered in own]

    def _fed_back(self, offered: list[KeysAndValues | None]) -> KeysAndValues | None:
        source = self.config.feedback_layer
        return None if source is None else offered[source]

    def _embed(
        self,
        tokens: Int[Array, "batch time"],
        places: Int[Array, " time"],
        recent: Recent | None,
        line: Line | None,
        candidates: Candidates | None,
    ) -> tuple[Stream, Recent | None, Line | None]:
        config, x = self.config, self.embedding[...][tokens]
        if config.absolute_positions:
            x += positions.sinusoids(config.segment, config.width)[places]
        return self.add_inputs(x, tokens, candidates, recent, line)

    def _head(self, x: Stream, rngs: RowRngs, candidates: Candidates | None) -> Prediction:
        config = self.config
        x = dropped(self.norm(x) if self.norm else x, config.final_dropout, rngs)
        x = self.mlp(x) if self.mlp else x
        logits = self._logits(x)
        return self.mixture(x, logits, candidates) if self.mixture else Prediction(logits)

    def _logits(self, x: Stream) -> Logits:
        config = self.config
        if self.out:
            return upcast(self.out(x))
        rows, table = x.reshape(-1, config.width), self.embedding[...]
        logits = upcast(matmul(rows, table, self.dtype, transposed=True))
        size = config.vocab_size if "vocab_scale" in config.quirks else config.width
        return logits.reshape(*x.shape[:-1], -1) * size**-0.5


def _recent(context: Context, start: Rows) -> Recent | None:
    return None if context.recent is None else context.recent * ~start[:, None]


def _line(context: Context, start: Rows) -> Line | None:
    if context.line is None:
        return None
    return jax.tree.map(functools.partial(jnp.where, start), unknown_line(len(start)), context.line)


def abstract_model(config: ModelConfig, dtype: DTypeLike = jnp.float32) -> AbstractModel[Decoder]:
    return AbstractModel(lambda rngs: Decoder(config, dtype, rngs))
