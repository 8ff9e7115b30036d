"""The tagger: a vector for each word from its spelling, then context, then scores."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from longloom.common.nn.layers import linear, table, upcast
from longloom.common.nn.norms import LayerNorm
from longloom.common.nn.parameters import AbstractModel
from longloom.common.nn.rngs import RowRngs
from longloom.tagger.config import ModelConfig
from longloom.tagger.lemmas.network import LemmaScorer
from longloom.tagger.lexicon import UNKNOWN, Lexicon, WordFeatures
from longloom.tagger.lstm import BidirectionalLstm
from longloom.tagger.raw.network import Segmenter
from longloom.tagger.tag_sets import TagSets
from longloom.tagger.transformer import NORM_EPSILON, EncoderLayer, sinusoids
from longloom.tagger.trees.biaffine import Biaffine, Roles
from longloom.tagger.vocabularies import Vocabularies
from longloom.tagger.words import Batch

SHARES = "classifier.shares"
_LETTER_WIDTH, _WINDOW = 24, 4
_EMBEDDING_STDDEV = 0.1

Vectors = Float[Array, "row place width"]


class Scores(NamedTuple):
    """Log-probabilities, and what those of the relations follow from once the heads are chosen."""

    tags: list[Float[Array, "row place tag"]]
    lemmas: Float[Array, "row place candidate"] | None
    arcs: Float[Array, "row place head"] | None
    roles: Roles | None


class Tagger(nnx.Module):
    def __init__(
        self,
        config: ModelConfig,
        vocabularies: Vocabularies,
        vector_size: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ):
        self.config, width = config, config.width
        self.embedding = _Embedding(config, vocabularies.lexicon, vector_size, dtype, rngs)
        inputs = self.embedding.size
        self.layers: nnx.List[Any]
        if config.context == "lstm":
            sizes = [inputs, *[width] * (config.layers - 1)]
            self.layers = nnx.List([BidirectionalLstm(size, width, dtype, rngs) for size in sizes])
        else:
            self.layers = nnx.List(
                [EncoderLayer(config, dtype, rngs) for _ in range(config.layers)]
            )
            self.norm = LayerNorm(width, NORM_EPSILON)
            if inputs != width:
                self.fit = linear(("inputs", inputs), ("embed", width), dtype=dtype, rngs=rngs)
        self.classifier = _Classifier(width, vocabularies.tags, dtype, rngs)
        self.columns = vocabularies.columns
        if vocabularies.lemmatizer:
            self.lemmas = LemmaScorer(width, len(vocabularies.lemmatizer.scripts), dtype, rngs)
        if vocabularies.relations:
            self.parser = Biaffine(width, len(vocabularies.relations.names), dtype, rngs)
        if vocabularies.orthography:
            self.segmenter = Segmenter(len(vocabularies.orthography.keys), dtype, rngs)

    def __call__(self, batch: Batch, rngs: RowRngs) -> Scores:
        x = rngs.fork(0).dropout(self.embedding(batch, rngs.fork(1)), self.config.dropout)
        encode = self._lstm if self.config.context == "lstm" else self._transformer
        x, rate = encode(x, batch, rngs.fork(2)), self.config.dropout
        lemmas = arcs = roles = None
        if batch.candidates is not None:
            lemmas = self.lemmas(x, batch.candidates)
        if "head" in self.columns:
            arcs = self.parser.arcs(x, batch.sentences, rngs.fork(3), rate)
        if "deprel" in self.columns:
            roles = self.parser.roles(x, rngs.fork(4), rate)
        return Scores(self.classifier(x), lemmas, arcs, roles)

    def _lstm(self, x: Vectors, batch: Batch, rngs: RowRngs) -> Vectors:
        joined = (batch.positions > 0).T[..., None]
        for i, layer in enumerate(self.layers):
            states = layer(x.swapaxes(0, 1), joined).swapaxes(0, 1)
            states = rngs.fork(i).dropout(states, self.config.dropout)
            x = x + states if i else states
        return x

    def _transformer(self, x: Vectors, batch: Batch, rngs: RowRngs) -> Vectors:
        if x.shape[-1] != self.config.width:
            x = upcast(self.fit(x))
        x += sinusoids(batch.positions, self.config.width)
        for i, block in enumerate(self.layers):
            x = block(x, batch.sentences, rngs.fork(i))
        return self.norm(x)


class _Embedding(nnx.Module):
    def __init__(
        self,
        config: ModelConfig,
        lexicon: Lexicon,
        vector_size: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ):
        self.config = config
        self.size = config.embedding if config.spelling else config.width
        stddev = _EMBEDDING_STDDEV if config.spelling else self.size**-0.5
        self.words = table(("vocab", len(lexicon.words) + 1), self.size, rngs, stddev)
        if config.spelling:
            self.clues = table(("vocab", len(lexicon.clues) + 1), self.size, rngs, stddev)
            self.letters = table(("vocab", len(lexicon.letters) + 1), _LETTER_WIDTH, rngs, 0.5)
            window, filters = ("window", _WINDOW * _LETTER_WIDTH), ("mlp", config.filters)
            self.filters = linear(window, filters, dtype=dtype, rngs=rngs)
            self.size += config.embedding + config.filters
        if vector_size:
            inputs, outputs = ("inputs", vector_size), ("embed", config.width)
            self.vectors = linear(inputs, outputs, bias=True, dtype=dtype, rngs=rngs)
            self.size += config.width

    def __call__(self, batch: Batch, rngs: RowRngs) -> Vectors:
        features = self._word_dropout(batch.features, rngs) if rngs.training else batch.features
        parts = [self.words[features.word]]
        if self.config.spelling:
            parts += [self.clues[features.clues].sum(axis=-2), self._char_cnn(features.letters)]
        if batch.vectors is not None:
            vectors = rngs.fork(2).dropout(upcast(batch.vectors), self.config.word_dropout)
            parts.append(upcast(self.vectors(vectors)))
        return jnp.concatenate(parts, axis=-1)

    def _word_dropout(self, features: WordFeatures, rngs: RowRngs) -> WordFeatures:
        """Rare words pass for unknown most often, since unknown words are most like them."""
        rate = self.config.word_dropout
        if not rate:
            return features
        shape = (*features.word.shape[1:], 1 + features.clues.shape[-1])
        uniform = rngs.fork(1).per_row(lambda key: jax.random.uniform(key, shape))
        unknown = uniform[..., 0] < rate + (1 - rate) * features.rarity
        return features._replace(
            word=jnp.where(unknown, UNKNOWN, features.word),
            clues=jnp.where(uniform[..., 1:] < rate, UNKNOWN, features.clues),
        )

    def _char_cnn(self, letters: Array) -> Vectors:
        """A convolution over the letters, then max pooling."""
        x = self.letters[letters]
        starts = letters.shape[-1] - _WINDOW + 1
        windows = jnp.concatenate([x[..., i : i + starts, :] for i in range(_WINDOW)], axis=-1)
        return jnp.tanh(upcast(self.filters(windows)).max(axis=-2))


class _Classifier(nnx.Module):
    """A tag's weights are its own plus those of its UPOS and features, so rare tags learn too."""

    def __init__(self, width: int, tags: TagSets, dtype: DTypeLike, rngs: nnx.Rngs):
        sizes = [len(classes) for classes in tags.classes.values()]
        self.borders = tuple(np.cumsum(sizes[:-1]).tolist())
        self.dtype = dtype
        self.own = nnx.Param(jnp.zeros((width, sum(sizes))), axes=("embed", "tags"))
        self.parts = nnx.Param(jnp.zeros((width, len(tags.parts))), axes=("embed", "parts"))
        self.bias = nnx.Param(jnp.zeros(sum(sizes)), axes=("tags",))
        self.shares = nnx.Param(jnp.zeros((len(tags.parts), sum(sizes))), axes=("parts", "tags"))

    def __call__(self, x: Vectors) -> list[Array]:
        kernel = self.own[...] + self.parts[...] @ self.shares[...]
        logits = x.reshape(-1, x.shape[-1]).astype(self.dtype) @ kernel.astype(self.dtype)
        logits = upcast(logits).reshape(*x.shape[:-1], -1) + self.bias[...]
        return [jax.nn.log_softmax(part) for part in jnp.split(logits, self.borders, axis=-1)]


def abstract_model(
    config: ModelConfig, vocabularies: Vocabularies, vector_size: int = 0, dtype: str = "float32"
) -> AbstractModel[Tagger]:
    return AbstractModel(lambda rngs: Tagger(config, vocabularies, vector_size, dtype, rngs))
