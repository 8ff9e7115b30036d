"""The loss of each word's labels, in nats."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from longloom.tagger.model import Scores, Tagger
from longloom.tagger.tag_sets import UNLABELLED
from longloom.tagger.words import Batch


def word_nats(
    network: Tagger, scores: Scores, batch: Batch, smoothing: float = 0.0
) -> Float[Array, "row place"]:
    """Only classes that are the same for every word are smoothed."""
    labels = batch.labels
    nats = jnp.zeros(batch.positions.shape)
    for i, column in enumerate(scores.tags):
        nats += _cross_entropy(column, labels["tags"][..., i], smoothing)
    if scores.lemmas is not None:
        nats += _cross_entropy(scores.lemmas, labels["lemma"])
    if scores.arcs is not None:
        nats += _cross_entropy(scores.arcs, labels["head"])
    if scores.roles is not None:
        relations = network.parser.relations(scores.roles, labels["head"])
        nats += _cross_entropy(relations, labels["deprel"], smoothing)
    return nats


def label_log_probs(log_probs: Float[Array, "*word kind"], labels: Int[Array, "*word"]) -> Array:
    """Returns 0 for the unlabelled."""
    return jnp.where(labels[..., None] == jnp.arange(log_probs.shape[-1]), log_probs, 0).sum(-1)


def _cross_entropy(log_probs: Array, labels: Array, smoothing: float = 0.0) -> Array:
    nats = -label_log_probs(log_probs, labels)
    if smoothing:
        nats = (1 - smoothing) * nats - smoothing * log_probs.mean(axis=-1)
    return jnp.where(labels == UNLABELLED, 0, nats)
