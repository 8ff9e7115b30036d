"""Cuts words into an encoder's pieces, and long sentences into windows that fit it."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tokenizers

from longloom.common.base.errors import require

_MOST_OF_A_WORD = 32


class Window(NamedTuple):
    ids: np.ndarray
    owners: np.ndarray
    """The word that each piece counts for. Marks, and pieces that are only context, have -1."""


class Pieces:
    def __init__(self, tokenizer: tokenizers.Tokenizer, source: object, positions: int):
        self._tokenizer = tokenizer
        ids, self._room = self._tokenizer.get_vocab(), positions - 2
        names = ("[CLS]", "[SEP]", "[UNK]") if "[CLS]" in ids else ("<s>", "</s>", "<unk>")
        require(
            ids.keys() >= set(names), f"The tokenizer of {source} lacks one of {', '.join(names)}."
        )
        self._start, self._end, self._unknown = (ids[name] for name in names)
        self._of_word = functools.lru_cache(1 << 16)(self._tokenize)

    def windows(self, sentences: Sequence[Sequence[str]]) -> list[Window]:
        """Words are numbered through all the sentences."""
        windows, first = list[Window](), 0
        for forms in sentences:
            words = [self._of_word(form) for form in forms]
            owners = np.repeat(first + np.arange(len(words)), [len(word) for word in words])
            windows += self._overlapping(np.concatenate(words), owners)
            first += len(words)
        return windows

    def _tokenize(self, form: str) -> list[int]:
        """A word of very many pieces loses its middle ones."""
        ids = self._tokenizer.encode(f" {form}", add_special_tokens=False).ids
        half = _MOST_OF_A_WORD // 2
        if len(ids) > _MOST_OF_A_WORD:
            return ids[:half] + ids[-half:]
        return ids or [self._unknown]

    def _overlapping(self, ids: np.ndarray, owners: np.ndarray) -> Iterator[Window]:
        margin = self._room // 4 if len(ids) > self._room else 0
        for start in range(0, len(ids), self._room - 2 * margin):
            places = np.arange(max(0, start - margin), min(len(ids), start + self._room - margin))
            own = (start <= places) & (places < start + self._room - 2 * margin)
            yield Window(
                np.array([self._start, *ids[places], self._end]),
                np.array([-1, *np.where(own, owners[places], -1), -1]),
            )
