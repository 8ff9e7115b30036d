"""LSH attention: hash the shared queries and keys, sort by bucket, and attend within chunks.

In `strict` mode a query sees its `lsh_chunk` latest bucket mates in each round, under one softmax
over their union. In `trax` mode it sees every earlier position in its sorted chunk and the chunk
before, so later tokens, which move the chunk borders, decide which earlier ones it sees.

With `lsh_shift`, a key comes with the next position's value. A query then finds the places that
looked like its own, and reads what followed them.

A pass has three stages, each a loop over blocks: project and hash, in time order; attend, in
sorted order; combine the rounds and project, in time order again.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from longloom.common.nn import blocks
from longloom.common.nn.blocks import TimeBlock
from longloom.common.nn.layers import drop, join_heads, linear, split_heads, take_rows, upcast
from longloom.common.nn.norms import LayerNorm, rms_normalize
from longloom.common.nn.rngs import RowRngs
from longloom.reformer import attention, bucket_cache
from longloom.reformer.attention import chunked, looking_back, unchunked
from longloom.reformer.bucket_cache import BucketCache
from longloom.reformer.config import ModelConfig
from longloom.reformer.hashing import Buckets, hash_vectors, sort_by_bucket
from longloom.reformer.reversible import Pair, Real, Stream, Sublayer

# A query followed by its value, so that one gather fetches both.
Vectors = Float[Array, "batch head time query_and_value"]


class Draws(NamedTuple):
    rotations: Float[Array, "batch head d round columns"]
    weights: Float[Array, "batch head 1 chunk keys"] | None
    output: Float[Array, "batch 1 width"] | None


class Partial(NamedTuple):
    """What one round gives a query: its output, and the log of its softmax's denominator."""

    output: Float[Array, "batch head *entries size"]
    log_mass: Float[Array, "batch head *entries 1"]


class BucketOrder(NamedTuple):
    """Where everything lies once sorted. `entries` starts with its last chunk again, as a halo."""

    entries: Int[Array, "batch head halo_and_sorted 1"]
    places: Int[Array, "batch head time round"]
    buckets: Buckets


class LSHAttention(Sublayer):
    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        embed, values = ("embed", config.width), ("heads", config.heads * config.value_size)
        self.config = config
        self.norm = LayerNorm(config.width, config.norm_epsilon)
        self.query = linear(
            embed, ("heads", config.heads * config.key_size), dtype=dtype, rngs=rngs
        )
        self.value = linear(embed, values, dtype=dtype, rngs=rngs)
        self.out = linear(values, embed, zero=config.zero_outputs, dtype=dtype, rngs=rngs)

    def draw(self, rngs: RowRngs) -> Draws:
        config, chunk = self.config, self.config.lsh_chunk
        shape = (config.heads, config.key_size, config.lsh_rounds, sum(config.lsh_buckets) // 2)
        return Draws(
            rngs.fork(0).per_row(lambda key: jax.random.normal(key, shape, jnp.float32)),
            rngs.fork(1).row_dropout(config.lsh_dropout, config.heads, 1, chunk, 2 * chunk),
            rngs.fork(2).row_dropout(config.dropout, 1, config.width),
        )

    def __call__(self, x: Stream, real: Real, draws: Draws) -> Stream:
        vectors = self.project(x)
        return self._output(self.mix(vectors, self.hash(vectors, real, draws), draws), draws)

    def project(self, x: Stream) -> Vectors:
        x = self.norm(x)
        parts = [split_heads(f(x), self.config.heads) for f in (self.query, self.value)]
        return jnp.concatenate(parts, axis=-1)

    def hash(self, vectors: Vectors, real: Real, draws: Draws) -> Buckets:
        """Padding gets one extra bucket, which sorts last."""
        config = self.config
        buckets = hash_vectors(vectors[..., : config.key_size], draws.rotations, config.lsh_buckets)
        return jnp.where(real[:, None], buckets, config.bucket_count)

    def mix(self, vectors: Vectors, buckets: Buckets, draws: Draws) -> Array:
        """Returns each head's output over the whole sequence, given the buckets."""
        layout = self._lay_out(buckets)
        window = take_rows(self._paired(vectors), layout.entries[..., 0] // self.config.lsh_rounds)
        partials = self._attend(window, layout.entries, layout, draws)
        return self._combine(_take(partials, layout.places))

    def add(self, streams: Pair, real: Real, draws: Draws) -> tuple[Stream, Buckets]:
        def project_and_hash(block: TimeBlock) -> tuple[Vectors, Buckets]:
            vectors = self.project(block.read(streams.x))
            return vectors, self.hash(vectors, block.read(real), draws)

        def finish(block: TimeBlock, total: Stream) -> Stream:
            return block.add(total, self._finish(partials, block, layout, draws))

        length, size = streams.x.shape[1], self.block_size(streams.x, self.config.lsh_chunk)
        vectors, buckets = blocks.assemble(project_and_hash, streams.x, length, size)
        layout = self._lay_out(buckets)
        partials = self._attend_in_blocks(self._paired(vectors), layout, draws, size)
        return blocks.fold(finish, streams.total, length, size), buckets

    def undo(
        self, streams: Pair, grads: Pair, real: Real, draws: Draws, replay: Buckets
    ) -> tuple[Stream, Stream, Self]:
        """Replays the stored buckets: hashing the rebuilt input would flip a few, by rounding."""
        chunk, rounds = self.config.lsh_chunk, self.config.lsh_rounds
        length, size = streams.x.shape[1], self.block_size(streams.x, chunk)

        def undo_output(block: TimeBlock, carry: Any) -> Any:
            total, dself = carry
            out, pull = jax.vjp(lambda layer: layer._finish(partials, block, layout, draws), self)
            return block.add(total, -out), blocks.add_trees(dself, *pull(block.read(grads.total)))

        def undo_attention(block: TimeBlock, carry: tuple[Partial, Array]) -> tuple[Partial, Array]:
            span, (partials, dsorted) = TimeBlock(block.start, chunk + block.size), carry
            entries = span.read(layout.entries)
            window = take_rows(vectors, entries[..., 0] // rounds)
            out, pull = jax.vjp(lambda window: self._attend(window, entries, layout, draws), window)
            dwindow = pull(_take(dpartials, entries[:, :, chunk:, 0]))
            return jax.tree.map(block.write, partials, out), span.add(dsorted, *dwindow)

        def undo_projection(block: TimeBlock, carry: Any) -> Any:
            dx, dself = carry
            _, pull = jax.vjp(LSHAttention.project, self, block.read(streams.x))
            dvectors = take_rows(dsorted, chunk + block.read(layout.places)).sum(-2)
            if self.config.lsh_shift:
                dearlier = take_rows(dsorted, chunk + block.read(earlier_places)).sum(-2)
                dvectors = self._joined(dvectors, dearlier)
            dlayer, dblock = pull(dvectors)
            return block.add(dx, dblock), blocks.add_trees(dself, dlayer)

        x = streams.x
        vectors = blocks.assemble(lambda block: self.project(block.read(x)), x, length, size)
        vectors, layout = self._paired(vectors), self._lay_out(replay)
        earlier_places = jnp.roll(layout.places, 1, axis=2)
        dpartials = self._gradient_of_partials(vectors, grads.total, layout, draws, size)
        shape = (*layout.entries.shape[:-1], vectors.shape[-1])
        start = (
            _blank(dpartials, dpartials.output),
            blocks.zeros_after(dpartials.output, shape, vectors.dtype),
        )
        partials, dsorted = blocks.fold(undo_attention, start, length * rounds, size)
        dsorted = TimeBlock(length * rounds, chunk).add(dsorted, dsorted[:, :, :chunk])  # The wrap.
        total, dself = blocks.fold(
            undo_output, (streams.total, blocks.zeros_like(self)), length, size
        )
        return total, *blocks.fold(undo_projection, (grads.x, dself), length, size)

    def empty_cache(self, batch: int, capacity: int) -> BucketCache:
        return bucket_cache.empty(self.config, batch, capacity, self.query.dtype)

    def decode(
        self, x: Stream, position: Array, draws: Draws, cache: BucketCache
    ) -> tuple[Stream, BucketCache]:
        vectors = self.project(x)
        buckets = self.hash(vectors, jnp.ones((1, 1, 1), bool), draws)
        cache, seen = bucket_cache.advance(self.config, cache, vectors, buckets, position)
        found = take_rows(cache.vectors, jnp.maximum(seen, 0))
        if self.config.lsh_shift:
            found = self._joined(found, take_rows(cache.vectors, jnp.minimum(seen + 1, position)))
        queries, values = jnp.split(found, [self.config.key_size], axis=-1)
        seen = seen[:, :, None]
        attended = attention.attend(
            vectors[..., : self.config.key_size],
            rms_normalize(queries),
            values,
            visible=(seen >= 0) & (seen < position),
            itself=seen == position,
            dropout=self._readable(seen == position, None),
        )
        return self._output(attended.values / attended.mass, draws), cache

    def _paired(self, vectors: Vectors) -> Vectors:
        """The last position gets the first one's value, which nobody reads."""
        if not self.config.lsh_shift:
            return vectors
        return self._joined(vectors, jnp.roll(vectors, -1, axis=2))

    def _joined(self, with_queries: Vectors, with_values: Vectors) -> Vectors:
        is_query = jnp.arange(with_queries.shape[-1]) < self.config.key_size
        return jnp.where(is_query, with_queries, with_values)

    def _readable(self, itself: Array, dropout: Array | None) -> Array | None:
        """Once shifted, a token's own value is the future. Who sees no other reads nothing."""
        return drop((~itself).astype(jnp.float32), dropout) if self.config.lsh_shift else dropout

    def _lay_out(self, buckets: Buckets) -> BucketOrder:
        entries, places = sort_by_bucket(buckets)
        halo = entries[:, :, -self.config.lsh_chunk :]
        return BucketOrder(jnp.concatenate([halo, entries], axis=2), places, buckets)

    def _attend_in_blocks(
        self, vectors: Vectors, layout: BucketOrder, draws: Draws, size: int
    ) -> Partial:
        chunk, rounds = self.config.lsh_chunk, self.config.lsh_rounds

        def attend(block: TimeBlock) -> Partial:
            entries = TimeBlock(block.start, chunk + block.size).read(layout.entries)
            window = take_rows(vectors, entries[..., 0] // rounds)
            return self._attend(window, entries, layout, draws)

        return blocks.assemble(attend, vectors, vectors.shape[2] * rounds, size)

    def _gradient_of_partials(
        self, vectors: Vectors, dout: Stream, layout: BucketOrder, draws: Draws, size: int
    ) -> Partial:
        """In time order. One round is combined linearly, so XLA then drops the attention here."""
        partials = self._attend_in_blocks(vectors, layout, draws, size)
        rounds = self.config.lsh_rounds

        def one_block(block: TimeBlock, dpartials: Partial) -> Partial:
            taken = _take(partials, block.read(layout.places))
            _, pull = jax.vjp(lambda taken: self._output(self._combine(taken), draws), taken)
            dtaken = jax.tree.map(unchunked, *pull(block.read(dout)))
            entries = TimeBlock(block.start * rounds, block.size * rounds)
            return jax.tree.map(entries.write, dpartials, dtaken)

        return blocks.fold(one_block, _blank(partials, dout), dout.shape[1], size)

    def _finish(
        self, partials: Partial, block: TimeBlock, layout: BucketOrder, draws: Draws
    ) -> Stream:
        return self._output(self._combine(_take(partials, block.read(layout.places))), draws)

    def _attend(
        self, window: Vectors, entries: Array, layout: BucketOrder, draws: Draws
    ) -> Partial:
        """Attends within a run of sorted chunks, of which the first gives keys only."""
        config, chunk = self.config, self.config.lsh_chunk
        queries, values = jnp.split(window, [config.key_size], axis=-1)
        visible, itself, bias = self._masks(entries, layout)
        attended = attention.attend(
            chunked(queries[:, :, chunk:], chunk),
            looking_back(rms_normalize(queries), chunk),
            looking_back(values, chunk),
            visible=visible,
            itself=itself,
            bias=bias,
            dropout=self._readable(itself, draws.weights),
        )
        log_mass = attended.peak + jnp.log(attended.mass)
        if config.lsh_mode == "trax" and config.lsh_rounds > 1:
            # A token may meet itself in two rounds. Near LAST_RESORT, the peers' rounding shows.
            output = attended.values * jnp.exp(attended.peak - log_mass)
        else:
            output = attended.values / attended.mass
        return Partial(unchunked(output), unchunked(log_mass))

    def _masks(self, entries: Array, layout: BucketOrder) -> tuple[Array, Array, Array | None]:
        """Returns which keys each query sees, which is itself, and the duplicate correction."""
        config, chunk = self.config, self.config.lsh_chunk

        def of_queries(x: Array) -> Array:
            return chunked(x[:, :, chunk:], chunk)

        def of_keys(x: Array) -> Array:
            return looking_back(x, chunk).mT

        positions, own_round = jnp.divmod(entries, config.lsh_rounds)
        buckets = take_rows(layout.buckets, positions[..., 0])
        earlier = of_keys(positions) < of_queries(positions)
        itself = of_keys(positions) == of_queries(positions)
        if config.lsh_mode == "trax":
            return earlier & of_keys(buckets[..., :1] < config.bucket_count), itself, None

        # Spacing the buckets a chunk apart makes "one of the latest mates" a single comparison.
        slots = take_rows(layout.places, positions[..., 0]) + chunk * (
            buckets + (config.bucket_count + 1) * jnp.arange(config.lsh_rounds, dtype=jnp.int32)
        )

        def is_mate(slot: Array) -> Array:
            distance = of_queries(slot) - of_keys(slot)
            return (distance > 0) & (distance <= chunk)

        visible = is_mate(jnp.take_along_axis(slots, own_round, axis=-1))
        if config.lsh_rounds == 1:
            return visible, itself, None
        count = sum(is_mate(slot) for slot in jnp.split(slots, config.lsh_rounds, axis=-1))
        return visible, itself, -jnp.log(upcast(jnp.maximum(count, 1).astype(self.query.dtype)))

    def _combine(self, partials: Partial) -> Float[Array, "batch head time size"]:
        log_mass = partials.log_mass
        if self.config.lsh_rounds == 1:
            return partials.output[..., 0, :]
        if self.config.lsh_mode == "trax":
            # Near LAST_RESORT these weights miss a sum of 1 by up to 0.4%, as the peers' do.
            weights = jnp.exp(log_mass - jax.nn.logsumexp(log_mass, axis=-2, keepdims=True))
        else:
            weights = jax.nn.softmax(log_mass, axis=-2)
        return (weights * partials.output).sum(axis=-2)

    def _output(self, heads: Array, draws: Draws) -> Stream:
        return drop(upcast(self.out(join_heads(heads))), draws.output)


def _blank(like: Partial, after: Array) -> Partial:
    return Partial(*(blocks.zeros_after(after, part.shape, part.dtype) for part in like))


def _take(partials: Partial, index: Array) -> Partial:
    return Partial(*(take_rows(part, index) for part in partials))
