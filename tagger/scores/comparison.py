"""A treebank's words beside a model's, and which of them the CoNLL 2018 scorer counts as right."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from longloom.tagger.conllu import NO_VALUE

ABOVE_ROOT, NO_HEAD = -1, -2

_UNIVERSAL = frozenset(
    "Abbr Animacy Aspect Case Definite Degree Evident Foreign Gender Mood Number NumType Person "  # noqa: SIM905
    "Polarity Polite Poss PronType Reflex Tense VerbForm Voice".split()
)


class Annotated(NamedTuple):
    """The words of some sentences, end to end."""

    forms: Sequence[str]
    lengths: Sequence[int]
    columns: Mapping[str, Sequence[str]]

    def labels(self, column: str) -> Sequence[str]:
        """Returns what is scored of a column."""
        values = self.columns[column]
        if column == "feats":
            return list(map(_universal_features, values))
        return list(map(_universal_relation, values)) if column == "deprel" else values

    def heads(self) -> list[int]:
        """Returns the number of each word's head among all the words."""
        starts = np.repeat(np.cumsum(self.lengths) - self.lengths, self.lengths)
        ids = np.array([-1 if head == NO_VALUE else int(head) for head in self.columns["head"]])
        return np.select([ids < 0, ids == 0], [NO_HEAD, ABOVE_ROOT], starts + ids - 1).tolist()


class Comparison(NamedTuple):
    gold: Annotated
    predicted: Annotated
    pairs: Sequence[tuple[int, int]]
    """The numbers of each word that both have: in the gold, and in the predicted."""

    @classmethod
    def on_gold_words(cls, gold: Annotated, predicted: Mapping[str, Sequence[str]]) -> "Comparison":
        pairs = [(i, i) for i in range(len(gold.forms))]
        return cls(gold, gold._replace(columns=predicted), pairs)

    def hits(self) -> dict[str, list[bool]]:
        """Says by column whether each pair is right. A relation is so only under the right head."""
        hits = {column: self._hits(column) for column in self.predicted.columns}
        if "deprel" in hits:
            hits["deprel"] = list(map(all, zip(hits["head"], hits["deprel"], strict=True)))
        return hits

    def _hits(self, column: str) -> list[bool]:
        if column == "head":
            gold_heads, heads = self.gold.heads(), self.predicted.heads()
            in_gold = {ABOVE_ROOT: ABOVE_ROOT} | {j: i for i, j in self.pairs}
            return [gold_heads[i] == in_gold.get(heads[j]) for i, j in self.pairs]
        gold, predicted = self.gold.labels(column), self.predicted.labels(column)
        if column == "lemma":
            return [gold[i] in (predicted[j], NO_VALUE) for i, j in self.pairs]
        return [gold[i] == predicted[j] for i, j in self.pairs]


@functools.lru_cache(1 << 14)
def _universal_features(feats: str) -> str:
    kept = (item for item in feats.split("|") if item.partition("=")[0] in _UNIVERSAL)
    return "|".join(sorted(kept)) or NO_VALUE


def _universal_relation(deprel: str) -> str:
    return deprel.partition(":")[0]
