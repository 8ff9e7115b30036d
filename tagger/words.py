"""Sentences as arrays with an entry for each word, from which batches are gathered."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from longloom.tagger.lexicon import Lexicon, WordFeatures
from longloom.tagger.packing import PackedRows, Packer
from longloom.tagger.tag_sets import UNLABELLED
from longloom.tagger.treebank import Categorical, CategoricalBuilder


class Batch(NamedTuple):
    features: WordFeatures
    positions: Int[Any, "row place"]
    """A word's place in its sentence, or -1 at padding."""
    sentences: Int[Any, "row place"]
    vectors: Float[Any, "row place size"] | None
    labels: Int[Any, "row place column"] | None


class Words:
    def __init__(
        self,
        forms: Categorical[str],
        lengths: Sequence[int],
        lexicon: Lexicon,
        vectors: np.ndarray | None = None,
        labels: np.ndarray | None = None,
    ):
        self._codes, self._features = forms.codes, lexicon.features(forms.values)
        self._vectors, self._labels = vectors, labels
        self.packer = Packer(lengths)

    @classmethod
    def of(
        cls, sentences: Sequence[Sequence[str]], lexicon: Lexicon, vectors: np.ndarray | None = None
    ) -> Self:
        forms = CategoricalBuilder[str]().extend(itertools.chain.from_iterable(sentences)).build()
        return cls(forms, list(map(len, sentences)), lexicon, vectors)

    def __len__(self) -> int:
        return len(self._codes)

    def batch(self, layout: PackedRows) -> Batch:
        codes = self._codes[layout.items]
        features = WordFeatures(*(part[codes] for part in self._features))
        vectors = labels = None
        if self._vectors is not None:
            vectors = np.asarray(self._vectors[layout.items])
        if self._labels is not None:
            labels = np.where(layout.items[..., None] < 0, UNLABELLED, self._labels[layout.items])
        return Batch(features, layout.positions, layout.sentences, vectors, labels)
