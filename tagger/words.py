"""Sentences as arrays with an entry for each word, from which batches are gathered."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from longloom.tagger.conllu import NO_VALUE
from longloom.tagger.lemmas.lemmatizer import Candidates, composed
from longloom.tagger.lexicon import WordFeatures
from longloom.tagger.packing import PackedRows, Packer
from longloom.tagger.raw.orthography import TextRows
from longloom.tagger.tag_sets import UNLABELLED
from longloom.tagger.treebank import Categorical, CategoricalBuilder, Treebank
from longloom.tagger.vocabularies import Vocabularies

LONGEST_PIECE = 256
"""A parser scores all pairs of words, so it reads a longer sentence in pieces."""


class Batch(NamedTuple):
    features: WordFeatures
    positions: Int[Any, "row place"]
    """A word's place in its sentence, or -1 at padding."""
    sentences: Int[Any, "row place"]
    vectors: Float[Any, "row place size"] | None
    candidates: Candidates | None
    labels: dict[str, Any]
    """`tags` by column, the number of the `lemma` and the `deprel`, and the place of the `head`."""
    text: TextRows | None = None
    """For the splitter. It has nothing to do with the words of the same rows."""


class Words:
    def __init__(
        self,
        forms: Categorical[str],
        lengths: Sequence[int],
        vocabularies: Vocabularies,
        vectors: np.ndarray | None = None,
    ):
        self.codes, self._features = forms.codes, vocabularies.lexicon.features(forms.values)
        self._vectors, self._labels = vectors, dict[str, np.ndarray]()
        self.lengths = np.array(lengths, int)
        self.pieces = _pieces(lengths) if vocabularies.relations else list(lengths)
        self.packer = Packer(self.pieces)
        self._candidates = None
        if vocabularies.lemmatizer:
            self.spellings = list(map(vocabularies.lemmatizer.spelling, forms.values))
            self.lemmas, self._candidates = vocabularies.lemmatizer.propose(self.spellings)

    @classmethod
    def of(
        cls,
        sentences: Sequence[Sequence[str]],
        vocabularies: Vocabularies,
        vectors: np.ndarray | None = None,
    ) -> Self:
        forms = CategoricalBuilder[str]().extend(itertools.chain.from_iterable(sentences)).build()
        return cls(forms, list(map(len, sentences)), vocabularies, vectors)

    @classmethod
    def labelled(
        cls, treebank: Treebank, vocabularies: Vocabularies, vectors: np.ndarray | None = None
    ) -> Self:
        words = cls(treebank.forms, treebank.lengths, vocabularies, vectors)
        labels, extras, analyses = words._labels, treebank.extras, treebank.analyses
        labels["tags"] = vocabularies.tags.labels(analyses.values)[analyses.codes]
        if vocabularies.lemmatizer:
            labels["lemma"] = words._lemma_labels(extras["lemma"])
        if vocabularies.relations:
            labels["head"] = words._head_labels(extras["head"])
        if vocabularies.relations and vocabularies.relations.names:
            numbers = {name: i for i, name in enumerate(vocabularies.relations.names)}
            relations = np.array([numbers.get(name, UNLABELLED) for name in extras["deprel"]])
            labels["deprel"] = np.where(labels["head"] == UNLABELLED, UNLABELLED, relations)
        return words

    def __len__(self) -> int:
        return len(self.codes)

    def sentence_starts(self) -> np.ndarray:
        """Returns for each word the number of its sentence's first."""
        return np.repeat(np.cumsum(self.lengths) - self.lengths, self.lengths)

    def batch(self, layout: PackedRows) -> Batch:
        codes, is_padding = self.codes[layout.items], layout.items < 0
        features = WordFeatures(*(part[codes] for part in self._features))
        vectors = candidates = None
        if self._vectors is not None:
            vectors = np.asarray(self._vectors[layout.items])
        if self._candidates is not None:
            candidates = Candidates(*(part[codes] for part in self._candidates))
        labels = {name: own[layout.items].astype(np.int32) for name, own in self._labels.items()}
        for own in labels.values():
            own[is_padding] = UNLABELLED
        if "head" in labels:
            labels["head"] = head_places(labels["head"], layout)
        return Batch(features, layout.positions, layout.sentences, vectors, candidates, labels)

    def _lemma_labels(self, lemmas: Categorical[str]) -> np.ndarray:
        def label(form: int, lemma: str) -> int:
            proposed = self.lemmas[form]
            return proposed.index(lemma) if NO_VALUE != lemma in proposed else UNLABELLED

        gold = Categorical(list(map(composed, lemmas.values)), lemmas.codes)
        return np.fromiter(map(label, self.codes.data, gold), np.int8)

    def _head_labels(self, heads: Categorical[str]) -> np.ndarray:
        """Returns the number of each head among all words. One in another piece is unlabelled."""
        ids = np.array([-1 if x == NO_VALUE else int(x) for x in heads.values])[heads.codes]
        numbers = np.where(ids > 0, self.sentence_starts() + ids - 1, np.arange(len(self)))
        pieces = np.repeat(np.arange(len(self.pieces)), self.pieces)
        return np.where((ids >= 0) & (pieces[numbers] == pieces), numbers, UNLABELLED)


def head_places(heads: Int[Any, "row place"], layout: PackedRows) -> np.ndarray:
    """Turns the heads' numbers among all words into their places in the row."""
    places = heads - layout.items + np.arange(heads.shape[1])
    return np.where((heads < 0) | (layout.items < 0), UNLABELLED, places).astype(np.int32)


def _pieces(lengths: Sequence[int]) -> list[int]:
    """The pieces of a sentence are equally long, to within a word."""
    pieces = []
    for length in lengths:
        count = -(-length // LONGEST_PIECE)
        pieces += [(length + i) // count for i in range(count)]
    return pieces
