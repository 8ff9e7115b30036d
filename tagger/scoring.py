"""Counts right tags as the CoNLL 2018 scorer does, given the gold words."""

import collections
import functools
from collections.abc import Container, Mapping, Sequence
from typing import Any

from longloom.tagger.conllu import COLUMNS, NO_VALUE, Sentence

METRICS = {"upos": "upos", "xpos": "xpos", "feats": "ufeats"}

_UNIVERSAL = frozenset(
    "Abbr Animacy Aspect Case Definite Degree Evident Foreign Gender Mood Number NumType Person "  # noqa: SIM905
    "Polarity Polite Poss PronType Reflex Tense VerbForm Voice".split()
)
_CONFUSIONS = 10


@functools.lru_cache(1 << 14)
def universal(feats: str) -> str:
    kept = (item for item in feats.split("|") if item.partition("=")[0] in _UNIVERSAL)
    return "|".join(sorted(kept)) or NO_VALUE


def scores(
    sentences: Sequence[Sentence], predicted: Mapping[str, Sequence[str]], seen: Container[str]
) -> dict[str, Any]:
    """`predicted` has the tags of all words, by column. A column that either side lacks is None."""
    forms = [form for sentence in sentences for form in sentence.forms()]
    pairs: dict[str, list[tuple[str, str]]] = {}
    for column in (column for column in COLUMNS if column in predicted):
        gold, ours = [tag for x in sentences for tag in x.tags(column)], predicted[column]
        if set(gold) != {NO_VALUE}:
            if column == "feats":
                gold, ours = list(map(universal, gold)), list(map(universal, ours))
            pairs[METRICS[column]] = list(zip(gold, ours, strict=True))
    return {
        **_accuracies(pairs, range(len(forms))),
        "unseen": _accuracies(pairs, [i for i, form in enumerate(forms) if form not in seen]),
        "confusions": {name: _confusions(own) for name, own in pairs.items()},
    }


def _accuracies(pairs: Mapping[str, list[tuple[str, str]]], words: Sequence[int]) -> dict[str, Any]:
    right = {name: [own[i][0] == own[i][1] for i in words] for name, own in pairs.items()}
    right["alltags"] = list(map(all, zip(*right.values(), strict=True)))
    metrics: dict[str, Any] = {"words": len(words)}
    for name in (*METRICS.values(), "alltags"):
        metrics[name] = 100 * sum(right[name]) / len(words) if right.get(name) else None
    return metrics


def _confusions(pairs: list[tuple[str, str]]) -> list[dict[str, Any]]:
    counts = collections.Counter(pair for pair in pairs if pair[0] != pair[1])
    return [
        {"gold": gold, "predicted": ours, "count": count}
        for (gold, ours), count in counts.most_common(_CONFUSIONS)
    ]
