"""Chooses the best tree for each sentence, and then the relations of its arcs."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from longloom.common.base.logs import log
from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.parallel import meshes
from longloom.tagger.model import Tagger
from longloom.tagger.packing import PackedRows, in_order
from longloom.tagger.trees.relations import UNSPECIFIED, Relations
from longloom.tagger.trees.spanning import best_tree, broken_sentences
from longloom.tagger.words import LONGEST_PIECE, Words, head_places

Column = tuple[list[str], np.ndarray]
"""Each word's value, and its probability."""


class TreeDecoder:
    def __init__(self, abstract_model: AbstractModel[Tagger], relations: Relations, mesh: Mesh):
        def label(parameters: Parameters, batch: tuple[Array, Array]) -> tuple[Array, Array]:
            roles, heads = batch
            probs = jnp.exp(abstract_model.bind(parameters).parser.relations(roles, heads))
            of_others, of_roots = relations.allowed()
            is_root = (heads == jnp.arange(heads.shape[1]))[..., None]
            probs = jnp.where(jnp.where(is_root, of_roots, of_others), probs, -1)
            return probs.argmax(axis=-1), probs.max(axis=-1).clip(0)

        self._label, self._names = meshes.by_rows(label, mesh), relations.names
        self._has_warned = False

    def __call__(
        self,
        parameters: Parameters,
        words: Words,
        layouts: Sequence[PackedRows],
        arcs: Sequence[np.ndarray],
        roles: Sequence[np.ndarray],
    ) -> dict[str, Column]:
        heads = _heads(np.array(words.pieces), layouts, arcs)
        places = [head_places(heads[layout.items], layout) for layout in layouts]
        chosen = [
            np.take_along_axis(a, p[..., None], -1) for a, p in zip(arcs, places, strict=True)
        ]
        head_probs = np.exp(in_order(chosen, layouts)[:, 0], dtype=float)
        starts = words.sentence_starts()
        joined = self._join_pieces(heads, starts)
        head_probs[joined] = 0
        ids = np.where(heads == np.arange(len(heads)), 0, heads - starts + 1)
        columns = {"head": (list(map(str, ids.tolist())), head_probs)}
        if self._names:
            started = [self._label(parameters, batch) for batch in zip(roles, places, strict=True)]
            numbers, probs = (
                in_order(x, layouts) for x in zip(*jax.device_get(started), strict=True)
            )
            numbers[joined], probs[joined] = len(self._names), 0
            names = [*self._names, UNSPECIFIED]
            columns["deprel"] = [names[i] for i in numbers.tolist()], probs.astype(float)
        return columns

    def _join_pieces(self, heads: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Hangs the root of each later piece on that of the first. Returns the words so hung."""
        roots = np.flatnonzero(heads == np.arange(len(heads)))
        heads[roots] = roots[np.searchsorted(roots, starts[roots])]
        joined = roots[heads[roots] != roots]
        if len(joined) and not self._has_warned:
            self._has_warned = True
            log.warning(
                f"A sentence of more than {LONGEST_PIECE} words is parsed in pieces, which are "
                f"joined by the relation {UNSPECIFIED}."
            )
        return joined


def _heads(
    lengths: np.ndarray, layouts: Sequence[PackedRows], arcs: Sequence[np.ndarray]
) -> np.ndarray:
    """Returns each head's number among all words. Most sentences' best heads make a tree."""
    steps = [scores.argmax(axis=-1) - np.arange(scores.shape[1]) for scores in arcs]
    heads = np.arange(lengths.sum()) + in_order(steps, layouts)
    broken = broken_sentences(heads, lengths)
    for layout, scores in zip(layouts, arcs, strict=True):
        for row, place in np.argwhere((layout.positions == 0) & np.isin(layout.sentences, broken)):
            first, length = layout.items[row, place], lengths[layout.sentences[row, place]]
            own = slice(place, place + length)
            heads[first : first + length] = first + best_tree(scores[row, own, own])
    return heads
