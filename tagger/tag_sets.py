"""The classes of each column, and the combinations of them that the training data holds."""

from collections.abc import Mapping, Sequence

import numpy as np

from longloom.tagger.conllu import NO_VALUE, TAG_COLUMNS, Analysis

UNLABELLED = -1


class TagSets:
    """`_` is a class of FEATS, where it means no features. Elsewhere it means not annotated."""

    def __init__(self, counts: Mapping[Analysis, int]):
        self.counts = counts
        self.classes: dict[str, list[str]] = {}
        for i, column in enumerate(TAG_COLUMNS):
            tags = dict.fromkeys(analysis[i] for analysis in counts)
            if tags.keys() - {NO_VALUE}:
                self.classes[column] = [t for t in tags if t != NO_VALUE or column == "feats"]
        self._numbers = {
            TAG_COLUMNS.index(column): {tag: number for number, tag in enumerate(tags)}
            for column, tags in self.classes.items()
        }
        self.combinations = self.labels(list(counts))
        parts = (part for analysis in counts for part in _parts(analysis))
        self.parts = {part: number for number, part in enumerate(dict.fromkeys(parts))}

    def labels(self, analyses: Sequence[Analysis]) -> np.ndarray:
        """Returns [word, column]. A tag that training never saw is unlabelled too."""
        numbers = [
            [own.get(analysis[i], UNLABELLED) for i, own in self._numbers.items()]
            for analysis in analyses
        ]
        return np.array(numbers, np.int32).reshape(len(analyses), len(self.classes))

    def names(self, labels: np.ndarray) -> dict[str, list[str]]:
        return {
            column: [tags[number] for number in numbers]
            for (column, tags), numbers in zip(self.classes.items(), labels.T.tolist(), strict=True)
        }

    def shares(self) -> np.ndarray:
        """Returns [part, class]: how often a class comes with a UPOS or a single feature."""
        sizes = [len(tags) for tags in self.classes.values()]
        offsets = np.cumsum([0, *sizes[:-1]])
        together, totals = np.zeros((len(self.parts), sum(sizes))), np.zeros(sum(sizes))
        for (analysis, count), labels in zip(self.counts.items(), self.combinations, strict=True):
            parts = [self.parts[part] for part in _parts(analysis)]
            for label in (offsets + labels)[labels != UNLABELLED]:
                together[parts, label] += count
                totals[label] += count
        return (together / totals).astype(np.float32)


def _parts(analysis: Analysis) -> list[str]:
    upos, _, feats = analysis
    return [f"UPOS {upos}", *feats.split("|")]
