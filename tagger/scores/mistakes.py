"""Keeps a few sentences for each kind of mistake, and those where the model was surest."""

import bisect
import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from longloom.tagger.conllu import NO_VALUE, Sentence
from longloom.tagger.scores.comparison import ABOVE_ROOT, NO_HEAD, Annotated, Comparison
from longloom.tagger.scores.scorer import CLASSES

_EXAMPLES, _SUREST, _CONTEXT = 3, 10, 15


class Excerpt(NamedTuple):
    """A word, with as much of its sentence as can be drawn."""

    forms: Sequence[str]
    tags: Sequence[str]
    heads: Sequence[int]
    """Places in the excerpt. A head that lies outside it is NO_HEAD."""
    relations: Sequence[str]
    focus: int
    value: str
    """What the word has in the column at issue."""
    is_cut: tuple[bool, bool]


class Mistake(NamedTuple):
    place: str
    confidence: float
    gold: Excerpt
    predicted: Excerpt


class Mistakes:
    def __init__(self) -> None:
        self.examples = collections.defaultdict[tuple[str, str, str], list[Mistake]](list)
        """By the column's key, the gold tag and the predicted one."""
        self.surest = collections.defaultdict[str, list[Mistake]](list)
        """By column."""

    def add(
        self,
        comparison: Comparison,
        confidence: Mapping[str, np.ndarray],
        sentences: Sequence[Sentence],
    ) -> None:
        """`sentences` are the gold ones."""
        gold, predicted = _Side(comparison.gold), _Side(comparison.predicted)
        places = [(x.file, x.first_line + index) for x in sentences for index in x.words]

        def mistake(column: str, i: int, j: int) -> Mistake:
            file, line = places[i]
            excerpts = gold.excerpt(column, i), predicted.excerpt(column, j)
            return Mistake(f"{file}, line {line}", float(confidence[column][j]), *excerpts)

        for column, hits in comparison.hits().items():
            gold_tags, tags = comparison.gold.labels(column), comparison.predicted.labels(column)
            wrong = [pair for pair, hit in zip(comparison.pairs, hits, strict=True) if not hit]
            if column in CLASSES:
                wrong = [(i, j) for i, j in wrong if gold_tags[i] != tags[j]]
                for i, j in wrong:
                    examples = self.examples[CLASSES[column], gold_tags[i], tags[j]]
                    if len(examples) < _EXAMPLES:
                        examples.append(mistake(column, i, j))
            wrong = [(i, j) for i, j in wrong if gold_tags[i] != NO_VALUE or column == "feats"]
            ranked = np.argsort(-confidence[column][[j for _, j in wrong]], kind="stable")
            surest = self.surest[column] + [mistake(column, *wrong[k]) for k in ranked[:_SUREST]]
            self.surest[column] = sorted(surest, key=lambda x: -x.confidence)[:_SUREST]


class _Side:
    def __init__(self, words: Annotated):
        blanks = [NO_VALUE] * len(words.forms)
        self._forms = words.forms
        self._columns = collections.defaultdict(lambda: blanks, words.columns)
        self._heads = words.heads() if "head" in words.columns else [NO_HEAD] * len(blanks)
        self._borders = list(itertools.accumulate(words.lengths, initial=0))

    def excerpt(self, column: str, word: int) -> Excerpt:
        sentence = bisect.bisect(self._borders, word)
        first, last = self._borders[sentence - 1 : sentence + 1]
        start, stop = max(first, word - _CONTEXT), min(last, word + _CONTEXT + 1)
        places = {ABOVE_ROOT: ABOVE_ROOT} | {x: x - start for x in range(start, stop)}
        value = self._columns[column][word]
        if column == "head" and self._heads[word] >= 0:
            value = f"{value} ({self._forms[self._heads[word]]})"
        return Excerpt(
            forms=self._forms[start:stop],
            tags=self._columns["upos"][start:stop],
            heads=[places.get(head, NO_HEAD) for head in self._heads[start:stop]],
            relations=self._columns["deprel"][start:stop],
            focus=word - start,
            value=value,
            is_cut=(start > first, stop < last),
        )
