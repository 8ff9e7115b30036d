"""Matches two ways to split one text, as the CoNLL 2018 scorer does: by characters, not spaces."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from longloom.tagger.raw.tokens import Token
from longloom.tagger.raw.units import SPACES
from longloom.tagger.raw.writing import WrittenToken

SEGMENTATION_METRICS = ("tokens_f1", "sentences_f1", "words_f1")
_SPACES = regex.compile(SPACES)

Tokens = Sequence[Token] | Sequence[WrittenToken]
"""Those of one sentence."""


class _Word(NamedTuple):
    form: str
    start: int
    end: int
    """The span is its token's."""
    shares_token: bool


class Aligner:
    """It counts the tokens, sentences and words that agree."""

    def __init__(self) -> None:
        self._right, self._both = collections.Counter[str](), collections.Counter[str]()

    def align(self, gold: Sequence[Tokens], predicted: Sequence[Tokens]) -> list[tuple[int, int]]:
        """Takes the sentences of the same text, and returns the numbers of the words that match."""
        gold_words, words = _words(gold), _words(predicted)
        pairs = list(_pairs(gold_words, words))
        self._right["words_f1"] += len(pairs)
        self._both["words_f1"] += len(gold_words) + len(words)
        spans = {
            "tokens_f1": [{(x.start, x.end) for x in side} for side in (gold_words, words)],
            "sentences_f1": [_sentence_spans(side) for side in (gold, predicted)],
        }
        for name, (first, second) in spans.items():
            self._right[name] += len(first & second)
            self._both[name] += len(first) + len(second)
        return pairs

    def scores(self) -> dict[str, float]:
        return {x: 200 * self._right[x] / max(1, self._both[x]) for x in SEGMENTATION_METRICS}


def characters(tokens: Tokens) -> int:
    return len(_SPACES.sub("", "".join(token.form for token in tokens)))


def _sentence_spans(sentences: Sequence[Tokens]) -> set[tuple[int, int]]:
    return set(itertools.pairwise(itertools.accumulate(map(characters, sentences), initial=0)))


def _words(sentences: Sequence[Tokens]) -> list[_Word]:
    words, end = [], 0
    for tokens in sentences:
        for token in tokens:
            form = _SPACES.sub("", token.form)
            start, end, is_shared = end, end + len(form), len(token.words) > 1
            forms = token.words if is_shared else [form]
            words += [_Word(own.lower(), start, end, is_shared) for own in forms]
    return words


def _pairs(gold: list[_Word], predicted: list[_Word]) -> Iterator[tuple[int, int]]:
    """Words of their own match by span. Around multi-word tokens, they match by form."""
    i = j = 0
    while i < len(gold) and j < len(predicted):
        left, right = gold[i], predicted[j]
        if left.shares_token or right.shares_token:
            if not left.shares_token and left.start < right.start:
                i += 1
            elif not right.shares_token and right.start < left.start:
                j += 1
            end = left.end if left.shares_token else right.end
            gold_stop, stop = _stretch(gold, i, predicted, j, end)
            common = _common_subsequence(gold[i:gold_stop], predicted[j:stop])
            yield from ((i + first, j + second) for first, second in common)
            i, j = gold_stop, stop
        elif (left.start, left.end) == (right.start, right.end):
            yield i, j
            i, j = i + 1, j + 1
        elif left.start <= right.start:
            i += 1
        else:
            j += 1


def _stretch(
    gold: list[_Word], i: int, predicted: list[_Word], j: int, end: int
) -> tuple[int, int]:
    """Reads both sides up to the character `end`, which moves on if a multi-word token spans it."""

    def is_inside(words: list[_Word]) -> bool:
        return any(word.start < end if word.shares_token else word.end <= end for word in words)

    while is_inside(gold[i : i + 1] + predicted[j : j + 1]):
        if j == len(predicted) or (i < len(gold) and gold[i].start <= predicted[j].start):
            word, i = gold[i], i + 1
        else:
            word, j = predicted[j], j + 1
        if word.shares_token:
            end = max(end, word.end)
    return i, j


def _common_subsequence(first: list[_Word], second: list[_Word]) -> Iterator[tuple[int, int]]:
    longest = collections.Counter[tuple[int, int]]()  # Of what starts at these two places.
    for i, j in itertools.product(reversed(range(len(first))), reversed(range(len(second)))):
        if first[i].form == second[j].form:
            longest[i, j] = 1 + longest[i + 1, j + 1]
        else:
            longest[i, j] = max(longest[i + 1, j], longest[i, j + 1])
    i = j = 0
    while longest[i, j]:
        if first[i].form == second[j].form:
            yield i, j
            i, j = i + 1, j + 1
        elif longest[i + 1, j] == longest[i, j]:
            i += 1
        else:
            j += 1
