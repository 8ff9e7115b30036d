"""Turns the network's scores into each word's tags, lemma, head and relation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.nn.rngs import RowRngs
from longloom.common.parallel import meshes
from longloom.tagger.conllu import NO_VALUE
from longloom.tagger.losses import label_log_probs, word_nats
from longloom.tagger.model import Tagger
from longloom.tagger.packing import in_order
from longloom.tagger.tag_sets import UNLABELLED
from longloom.tagger.trees.decoding import TreeDecoder
from longloom.tagger.vocabularies import Vocabularies
from longloom.tagger.words import Batch, Words

ROWS, _ROW_WORDS = 16, 128


class Tagged(NamedTuple):
    """By column, an entry for each word of the sentences in turn."""

    tags: dict[str, list[str]]
    confidence: dict[str, np.ndarray]


def choose(log_probs: Sequence[Array], combinations: np.ndarray) -> Array:
    """Returns the best combination of tags that the training data holds.

    Where it lacks a column, that column's own best tag stands in.
    """
    scores = jnp.zeros(())
    for column, tags in zip(log_probs, combinations.T, strict=True):
        scores += jnp.where(
            tags == UNLABELLED, column.max(axis=-1, keepdims=True), column[..., tags]
        )
    chosen = jnp.asarray(combinations)[scores.argmax(axis=-1)]
    if (combinations != UNLABELLED).all():
        return chosen
    alone = jnp.stack([column.argmax(axis=-1) for column in log_probs], axis=-1)
    return jnp.where(chosen == UNLABELLED, alone, chosen)


class Predictor:
    def __init__(
        self,
        abstract_model: AbstractModel[Tagger],
        vocabularies: Vocabularies,
        mesh: Mesh,
        rows: int = ROWS,
    ):
        def predict(parameters: Parameters, batch: Batch) -> tuple[dict[str, Array], Any, Any]:
            network = abstract_model.bind(parameters)
            scores = network(batch, RowRngs.fixed(len(batch.positions)))
            tags = choose(scores.tags, vocabularies.tags.combinations)
            log_probs = [label_log_probs(own, tags[..., i]) for i, own in enumerate(scores.tags)]
            found = {"tags": tags, "tag_probs": jnp.exp(jnp.stack(log_probs, axis=-1))}
            if scores.lemmas is not None:
                found["lemmas"] = scores.lemmas.argmax(axis=-1)
                found["lemma_probs"] = jnp.exp(scores.lemmas.max(axis=-1))
            if batch.labels:
                found["nats"] = word_nats(network, scores, batch)
            return found, scores.arcs, scores.roles

        self._predict, self._vocabularies = meshes.by_rows(predict, mesh), vocabularies
        self._rows, self._devices = rows, mesh.size
        relations = vocabularies.relations
        self._trees = TreeDecoder(abstract_model, relations, mesh) if relations else None

    def __call__(self, parameters: Parameters, words: Words) -> tuple[Tagged, float]:
        """Also returns the mean loss, if the words have labels."""
        columns, tag_sets = self._vocabularies.columns, self._vocabularies.tags
        if not len(words):
            return Tagged({x: [] for x in columns}, {x: np.zeros(0) for x in columns}), 0.0
        layouts = list(words.packer.once(_ROW_WORDS, self._rows, self._devices))
        started = [self._predict(parameters, words.batch(layout)) for layout in layouts]
        batches, arcs, roles = zip(*jax.device_get(started), strict=True)
        found = {x: in_order([batch[x] for batch in batches], layouts) for x in batches[0]}
        tags = tag_sets.names(found["tags"])
        confidence = dict(zip(tags, found["tag_probs"].astype(float).T, strict=True))
        if "lemma" in columns:
            tags["lemma"], confidence["lemma"] = self._lemmas(words, found, tags.get("upos"))
        if self._trees:
            for column, own in self._trees(parameters, words, layouts, arcs, roles).items():
                tags[column], confidence[column] = own
        tagged = Tagged({x: tags[x] for x in columns}, {x: confidence[x] for x in columns})
        return tagged, float(found["nats"].mean(dtype=float)) if "nats" in found else 0.0

    def _lemmas(
        self, words: Words, found: dict[str, np.ndarray], upos: list[str] | None
    ) -> tuple[list[str], np.ndarray]:
        """The network chooses only where the dictionary has no single answer."""
        assert self._vocabularies.lemmatizer
        look_up = self._vocabularies.lemmatizer.look_up
        choices = found["lemmas"].tolist(), found["lemma_probs"].tolist()
        each = zip(words.codes.data, upos or [NO_VALUE] * len(words), *choices, strict=True)
        chosen = [
            look_up(words.spellings[form], tag) or (words.lemmas[form][choice], prob)
            for form, tag, choice, prob in each
        ]
        return [lemma for lemma, _ in chosen], np.array([prob for _, prob in chosen])
