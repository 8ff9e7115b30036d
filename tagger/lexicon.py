"""What a tagger knows of forms, and how it turns one into ids: word, affixes, shape and letters."""

import collections
import itertools
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

UNKNOWN = 0
LETTERS = 16
"""The letters that are read of a form, marks for its ends included. A long one loses its middle."""

_SUFFIXES, _PREFIXES, _FIRST_LETTERS = (1, 2, 3, 4, 5), (1, 2, 3), 6
_CLUES = len(_SUFFIXES) + len(_PREFIXES) + 1
_MOST_CLUES, _MOST_LETTERS = 30_000, 4000
_PADDING, _START, _END = "\t", "\n", "\r"  # No form holds these.


class Spelled(NamedTuple):
    word: Int[Any, "*rest"]
    rarity: Float[Any, "*rest"]
    """1 over one more than the word's count."""
    clues: Int[Any, "*rest clue"]
    letters: Int[Any, "*rest letter"]


class Lexicon:
    """No form is reserved: the unknown entry has an id and no spelling."""

    def __init__(self, counts: Mapping[str, int], most_words: int, spelling: bool):
        self.counts, self._spelling = counts, spelling
        words, clues, letters = (collections.Counter[str]() for _ in range(3))
        for form, count in counts.items():
            form = unicodedata.normalize("NFC", form)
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

    def spell(self, forms: Sequence[str]) -> Spelled:
        forms = [unicodedata.normalize("NFC", form) for form in forms]
        words = np.array([self.words.get(self._word(form), UNKNOWN) for form in forms], np.int32)
        spelled = forms if self._spelling else []
        clues = [self.clues.get(clue, UNKNOWN) for form in spelled for clue in _clues(form)]
        letters = [self.letters.get(x, UNKNOWN) for x in "".join(map(_letters, spelled))]
        return Spelled(
            words,
            self._rarities[words],
            np.array(clues, np.int32).reshape(len(forms), _CLUES * self._spelling),
            np.array(letters, np.int32).reshape(len(forms), LETTERS * self._spelling),
        )

    def _word(self, form: str) -> str:
        return form.lower() if self._spelling else form


def _numbered(entries: Sequence[str]) -> dict[str, int]:
    return {entry: number for number, entry in enumerate(entries, start=UNKNOWN + 1)}


def _clues(form: str) -> list[str]:
    lower = form.lower()
    kinds = (
        "X" if x.isupper() else "x" if x.isalpha() else "0" if x.isdigit() else x for x in form
    )
    shape = "".join(kind * min(2, len(list(run))) for kind, run in itertools.groupby(kinds))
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
