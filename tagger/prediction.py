"""Chooses each word's tags, as one of the combinations that the training data holds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.nn.rngs import RowRngs
from longloom.common.parallel import meshes
from longloom.tagger.model import Tagger
from longloom.tagger.tag_sets import UNLABELLED, TagSets
from longloom.tagger.words import Batch, Words

ROWS, _ROW_WORDS = 16, 128


class Predicted(NamedTuple):
    tags: Int[Any, "*word column"]
    confidence: Float[Any, "*word column"]
    nats: Float[Any, "*word"]
    """The loss, if the words have labels."""


def label_log_probs(log_probs: Sequence[Array], tags: Int[Array, "row place column"]) -> Array:
    """Returns the log-probability of these tags, or 0 for the unlabelled."""
    columns = [
        jnp.where(tags[..., i, None] == jnp.arange(column.shape[-1]), column, 0).sum(axis=-1)
        for i, column in enumerate(log_probs)
    ]
    return jnp.stack(columns, axis=-1)


def choose(log_probs: Sequence[Array], combinations: np.ndarray) -> Array:
    """Where the best combination lacks a column, that column's own best tag stands in."""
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
        self, abstract_model: AbstractModel[Tagger], tags: TagSets, mesh: Mesh, rows: int = ROWS
    ):
        def predict(parameters: Parameters, batch: Batch) -> Predicted:
            log_probs = abstract_model.bind(parameters)(batch, RowRngs.fixed(len(batch.positions)))
            chosen = choose(log_probs, tags.combinations)
            nats = jnp.zeros(batch.positions.shape)
            if batch.labels is not None:
                nats = -label_log_probs(log_probs, batch.labels).sum(axis=-1)
            return Predicted(chosen, jnp.exp(label_log_probs(log_probs, chosen)), nats)

        self._predict, self._columns = meshes.by_rows(predict, mesh), len(tags.classes)
        self._rows, self._devices = rows, mesh.size

    def __call__(self, parameters: Parameters, words: Words) -> Predicted:
        """Returns an entry for each word, in order."""
        shape = (len(words) + 1, self._columns)  # Padding lands in the last entry.
        found = Predicted(np.zeros(shape, np.int32), np.zeros(shape), np.zeros(shape[0]))
        layouts = words.packer.once(_ROW_WORDS, self._rows, self._devices)
        started = [(rows.items, self._predict(parameters, words.batch(rows))) for rows in layouts]
        for items, predicted in jax.device_get(started):
            for whole, part in zip(found, predicted, strict=True):
                whole[items] = part
        return Predicted(*(whole[:-1] for whole in found))
