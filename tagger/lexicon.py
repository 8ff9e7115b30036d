"""What a tagger knows of forms, and how it turns one into ids: word, affixes, shape and letters."""

import collections
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from longloom.tagger.normalizer import Normalizer

UNKNOWN = 0
LETTERS = 16
"""The letters that are read of a form, marks for its ends included. A long one loses its middle."""

_SUFFIXES, _PREFIXES, _FIRST_LETTERS = (1, 2, 3, 4, 5), (1, 2, 3), 6
_CLUES = len(_SUFFIXES) + len(_PREFIXES) + 1
_MOST_CLUES, _MOST_LETTERS = 30_000, 4000
_PADDING, _START, _END = "\t", "\n", "\r"  # No form holds these.


class WordFeatures(NamedTuple):
    word: Int[Any, "*rest"]
    rarity: Float[Any, "*rest"]
    """1 over one more than the word's count."""
    clues: Int[Any, "*rest clue"]
    """Its suffixes, prefixes and shape."""
    letters: Int[Any, "*rest letter"]


class Lexicon:
    """No form is reserved: the unknown entry has an id and no spelling."""

    def __init__(
        self, counts: Mapping[str, int], most_words: int, spelling: bool, normalize: Normalizer
    ):
        self.counts, self.normalize, self._spelling = counts, normalize, spelling
        self._seen = frozenset(map(self.normalize, counts))
        words, clues, letters = (collections.Counter[str]() for _ in range(3))
        for typed, count in counts.items():
            form = self.normalize(typed)
            words[self._word(form)] += count
            if spelling:
                clues.update(_clues(form))
                letters.update(form)
        self.words = _numbered([word for word, _ in words.most_common(most_words)])
        self._rarities = np.array([1, *(1 / (1 + words[word]) for word in self.words)], np.float32)
        # What only one form has is left out, so that the unknown entries are trained too.
        self.clues = _numbered([x for x, count in clues.most_common(_MOST_CLUES) if count > 1])
        common = [x for x, count in letters.most_common(_MOST_LETTERS) if count > 1]
        self.letters = _numbered(list(dict.fromkeys([_PADDING, _START, _END, *common])))

    def __contains__(self, form: object) -> bool:
        return isinstance(form, str) and self.normalize(form) in self._seen

    def features(self, forms: Sequence[str]) -> WordFeatures:
        forms = [self.normalize(form) for form in forms]
        words = _ids(self.words, map(self._word, forms))
        clues = letters = np.zeros((len(forms), 0), np.int32)
        if self._spelling:
            all_clues = itertools.chain.from_iterable(map(_clues, forms))
            clues = _ids(self.clues, all_clues).reshape(-1, _CLUES)
            letters = _ids(self.letters, "".join(map(_letters, forms))).reshape(-1, LETTERS)
        return WordFeatures(words, self._rarities[words], clues, letters)

    def _word(self, form: str) -> str:
        return form.lower() if self._spelling else form


def _numbered(entries: Sequence[str]) -> dict[str, int]:
    return {entry: number for number, entry in enumerate(entries, start=UNKNOWN + 1)}


def _ids(vocabulary: Mapping[str, int], entries: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(vocabulary.get, entries, itertools.repeat(UNKNOWN)), np.int32)


def _letter_class(letter: str) -> str:
    if letter.isupper():
        return "X"
    if letter.isalpha():
        return "x"
    return "0" if letter.isdigit() else letter


def _clues(form: str) -> list[str]:
    lower = form.lower()
    runs = itertools.groupby(map(_letter_class, form))
    shape = "".join(kind * min(2, len(list(run))) for kind, run in runs)
    return [
        *(f"-{size}{lower[-size:]}" for size in _SUFFIXES),
        *(f"+{size}{lower[:size]}" for size in _PREFIXES),
        f"={shape[:8]}",
    ]


def _letters(form: str) -> str:
    marked = _START + form + _END
    if len(marked) > LETTERS:
        return marked[:_FIRST_LETTERS] + marked[_FIRST_LETTERS - LETTERS :]
    return marked.ljust(LETTERS, _PADDING)
