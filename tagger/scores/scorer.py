"""Adds comparisons up to the CoNLL 2018 scorer's figures, and keeps nothing for each word."""

import collections
from collections.abc import Container, Iterable, Sequence
from typing import Any

from longloom.tagger.conllu import NO_VALUE, TAG_COLUMNS
from longloom.tagger.scores.comparison import Comparison

METRICS = {
    "upos": "upos",
    "xpos": "xpos",
    "feats": "ufeats",
    "lemma": "lemmas",
    "head": "uas",
    "deprel": "las",
}
CLASSES = {"upos": "upos", "xpos": "xpos", "feats": "ufeats", "deprel": "deprel"}
"""The columns whose values are a closed set, and their keys in the result."""

_CONFUSIONS = 10


class Scorer:
    def __init__(self, columns: Sequence[str], seen_forms: Container[str]):
        """Takes the columns that are predicted, and the forms that training had."""
        self._columns, self._seen_forms = columns, seen_forms
        self._gold_words = self._predicted_words = self._unseen_words = 0
        self._blanks = collections.Counter[str]()
        self._hits = collections.Counter[tuple[bool, tuple[bool, ...]]]()
        self._classes = {column: _Classes(column) for column in CLASSES if column in columns}

    def add(self, comparison: Comparison) -> None:
        gold, hits = comparison.gold, comparison.hits()
        seen = [form in self._seen_forms for form in gold.forms]
        self._gold_words += len(gold.forms)
        self._predicted_words += len(comparison.predicted.forms)
        self._unseen_words += seen.count(False)
        for column in self._columns:
            self._blanks[column] += gold.columns[column].count(NO_VALUE)
        by_word = zip(*(hits[column] for column in self._columns), strict=True)
        self._hits.update(zip((seen[i] for i, _ in comparison.pairs), by_word, strict=True))
        for column, classes in self._classes.items():
            classes.add(comparison, hits[column])

    def blanks(self) -> dict[str, int]:
        """Returns how many gold values are `_` in each scored column where that is never right."""
        columns = (column for column in self.scored_columns() if column not in ("feats", "lemma"))
        return {column: self._blanks[column] for column in columns if self._blanks[column]}

    def scored_columns(self) -> list[str]:
        return [column for column in self._columns if self._blanks[column] < self._gold_words]

    def scores(self) -> dict[str, Any]:
        """Each is an F1, on gold words the accuracy. A column that a side lacks is None."""
        mean_words = (self._gold_words + self._predicted_words) / 2
        return {
            "words": self._gold_words,
            **self._percentages((True, False), mean_words),
            "unseen": {
                "words": self._unseen_words,
                **self._percentages((False,), self._unseen_words),
            },
            "confusions": {CLASSES[x]: own.confusions() for x, own in self._scored_classes()},
        }

    def by_tag(self) -> dict[str, dict[str, dict[str, float]]]:
        return {CLASSES[column]: own.by_tag() for column, own in self._scored_classes()}

    def _scored_classes(self) -> list[tuple[str, "_Classes"]]:
        return [(x, own) for x, own in self._classes.items() if x in self.scored_columns()]

    def _percentages(self, seen: tuple[bool, ...], words: float) -> dict[str, float | None]:
        def percentage(columns: Iterable[str]) -> float | None:
            places = [self._columns.index(x) for x in columns if x in self.scored_columns()]
            right = sum(
                count
                for (is_seen, hits), count in self._hits.items()
                if is_seen in seen and all(hits[place] for place in places)
            )
            return 100 * right / words if places and words else None

        by_column = {name: percentage([column]) for column, name in METRICS.items()}
        return by_column | {"alltags": percentage(TAG_COLUMNS)}


class _Classes:
    """The counts of one column's values. FEATS are counted one feature at a time."""

    def __init__(self, column: str):
        self._column = column
        self._gold, self._predicted, self._right = (collections.Counter[str]() for _ in range(3))
        self._confused = collections.Counter[tuple[str, str]]()

    def add(self, comparison: Comparison, hits: Sequence[bool]) -> None:
        gold = comparison.gold.labels(self._column)
        predicted = comparison.predicted.labels(self._column)
        pairs = [(gold[i], predicted[j]) for i, j in comparison.pairs]
        self._gold.update(gold)
        self._predicted.update(predicted)
        self._right.update(tag for (tag, _), hit in zip(pairs, hits, strict=True) if hit)
        self._confused.update(pair for pair in pairs if pair[0] != pair[1])

    def confusions(self) -> list[dict[str, Any]]:
        return [
            {"gold": gold, "predicted": predicted, "count": count}
            for (gold, predicted), count in self._confused.most_common(_CONFUSIONS)
        ]

    def by_tag(self) -> dict[str, dict[str, float]]:
        gold, predicted, right = self._gold, self._predicted, self._right
        if self._column == "feats":
            gold, predicted, right = map(_single_features, (gold, predicted, right))
            for (first, second), count in self._confused.items():
                right.update(dict.fromkeys(set(first.split("|")) & set(second.split("|")), count))
        tags = sorted((gold | predicted).keys() - {NO_VALUE}, key=lambda tag: (-gold[tag], tag))
        return {
            tag: {
                "count": gold[tag],
                "precision": 100 * right[tag] / max(1, predicted[tag]),
                "recall": 100 * right[tag] / max(1, gold[tag]),
                "f1": 200 * right[tag] / (gold[tag] + predicted[tag]),
            }
            for tag in tags
        }


def _single_features(counts: collections.Counter[str]) -> collections.Counter[str]:
    single = collections.Counter[str]()
    for feats, count in counts.items():
        single.update(dict.fromkeys(feats.split("|"), count))
    return single
