"""Counts right tags as the CoNLL 2018 scorer does, given the gold words."""

import collections
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from longloom.tagger.conllu import NO_VALUE, TAG_COLUMNS, Analysis

METRICS = {"upos": "upos", "xpos": "xpos", "feats": "ufeats"}

_UNIVERSAL = frozenset(
    "Abbr Animacy Aspect Case Definite Degree Evident Foreign Gender Mood Number NumType Person "  # noqa: SIM905
    "Polarity Polite Poss PronType Reflex Tense VerbForm Voice".split()
)
_CONFUSIONS = 10

Pairs = dict[str, tuple[str, str]]
"""A word's gold and predicted tag, by metric."""


@functools.lru_cache(1 << 14)
def universal(feats: str) -> str:
    kept = (item for item in feats.split("|") if item.partition("=")[0] in _UNIVERSAL)
    return "|".join(sorted(kept)) or NO_VALUE


class Scorer:
    """Keeps a count for each pair of gold and predicted tags, and nothing for each word."""

    def __init__(self, columns: Sequence[str]):
        """Takes the columns that are predicted."""
        self._columns = columns
        self._counts = collections.Counter[tuple[Analysis, tuple[str, ...], bool]]()

    def add(
        self, gold: Iterable[Analysis], predicted: Mapping[str, Sequence[str]], seen: Iterable[bool]
    ) -> None:
        """Each argument has an entry for each word. `seen` is whether training had its form."""
        tags = zip(*(predicted[column] for column in self._columns), strict=True)
        self._counts.update(zip(gold, tags, seen, strict=True))

    def blanks(self) -> dict[str, int]:
        """Returns how many gold tags are `_` in each scored column where that is no class."""
        blanks = collections.Counter[str]()
        for column in self._scored_columns():
            index = TAG_COLUMNS.index(column)
            for (gold, _, _), count in self._counts.items():
                if column != "feats" and gold[index] == NO_VALUE:
                    blanks[column] += count
        return blanks

    def scores(self) -> dict[str, Any]:
        """A column that either side lacks is None."""
        columns = self._scored_columns()
        words, unseen = [], []
        for (gold, predicted, seen), count in self._counts.items():
            pairs = {METRICS[column]: self._pair(column, gold, predicted) for column in columns}
            words.append((pairs, count))
            if not seen:
                unseen.append((pairs, count))
        confusions = {METRICS[column]: _confusions(words, METRICS[column]) for column in columns}
        return {**_accuracies(words), "unseen": _accuracies(unseen), "confusions": confusions}

    def _scored_columns(self) -> list[str]:
        return [
            column
            for index, column in enumerate(TAG_COLUMNS)
            if column in self._columns
            and any(gold[index] != NO_VALUE for gold, _, _ in self._counts)
        ]

    def _pair(self, column: str, gold: Analysis, predicted: Sequence[str]) -> tuple[str, str]:
        gold_tag, tag = gold[TAG_COLUMNS.index(column)], predicted[self._columns.index(column)]
        if column == "feats":
            return universal(gold_tag), universal(tag)
        return gold_tag, tag


def _accuracies(words: Sequence[tuple[Pairs, int]]) -> dict[str, Any]:
    total, right = 0, collections.Counter[str]()
    for pairs, count in words:
        total += count
        hits = {name: gold == predicted for name, (gold, predicted) in pairs.items()}
        if hits:
            hits["alltags"] = all(hits.values())
        for name, hit in hits.items():
            right[name] += count if hit else 0
    metrics: dict[str, Any] = {"words": total}
    for name in (*METRICS.values(), "alltags"):
        metrics[name] = 100 * right[name] / total if name in right else None
    return metrics


def _confusions(words: Sequence[tuple[Pairs, int]], name: str) -> list[dict[str, Any]]:
    mistakes = collections.Counter[tuple[str, str]]()
    for pairs, count in words:
        gold, predicted = pairs[name]
        if gold != predicted:
            mistakes[gold, predicted] += count
    return [
        {"gold": gold, "predicted": predicted, "count": count}
        for (gold, predicted), count in mistakes.most_common(_CONFUSIONS)
    ]
