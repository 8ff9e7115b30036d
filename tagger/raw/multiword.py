"""Expands a token that stands for several words, by a dictionary and by rules for its ends."""

import collections
import difflib
import unicodedata
from collections.abc import Container, Mapping
from typing import NamedTuple, Self

from longloom.tagger.normalizer import Normalizer

_SHORTEST_STEM = 3
_PLAIN = Normalizer()


class _Rule(NamedTuple):
    """The new start and end hold the other words, parted by tabs."""

    old_start: str
    new_start: str
    old_end: str
    new_end: str
    drops_accents: bool
    """An attached word may move the stress, and so bring an accent."""

    @classmethod
    def of(cls, token: str, words: str) -> Self | None:
        rules = {}
        for drops_accents, spelled in ((True, _unaccented(token)), (False, token)):
            matcher = difflib.SequenceMatcher(None, spelled, words, autojunk=False)
            old, new, size = matcher.find_longest_match()
            ends = token[:old], words[:new], token[old + size :], words[new + size :]
            rules[size] = cls(*ends, drops_accents)
        return rules[max(rules)] if max(rules) >= _SHORTEST_STEM else None

    def apply(self, token: str) -> list[str] | None:
        start, stop = len(self.old_start), len(token) - len(self.old_end)
        ends = token[:start].lower(), token[stop:].lower()
        if start >= stop or ends != (self.old_start, self.old_end):
            return None
        stem = _unaccented(token[start:stop]) if self.drops_accents else token[start:stop]
        return (self.new_start + stem + self.new_end).split("\t")


class Expander:
    def __init__(self, counts: Mapping[str, int], known: Container[str]):
        """`counts` has a token and its words, parted by tabs. `known` has the training's words."""
        self._known = known
        self._dictionary: dict[str, str] = {}
        for entry in sorted(counts, key=counts.__getitem__):
            token, _, words = entry.partition("\t")
            self._dictionary[_PLAIN(token).lower()] = words.lower()
        rules = (_Rule.of(*entry) for entry in self._dictionary.items())
        self._rules = collections.Counter(filter(None, rules))

    def __call__(self, typed: str) -> list[str]:
        """A token that fits no rule is one word."""
        token = _PLAIN(typed)
        known = self._dictionary.get(token.lower())
        words = known.split("\t") if known else self._by_rule(token)
        if len(words) < 2:
            return [typed]
        if "".join(words).lower() == token.lower() and len(token) == len(typed):
            letters = iter(typed)
            return ["".join(next(letters, "") for _ in word) for word in words]
        if token.isupper() and len(token) > 1:
            return [word.upper() for word in words]
        if token[0].isupper():
            words[0] = words[0][0].upper() + words[0][1:]
        return words

    def _by_rule(self, token: str) -> list[str]:
        """Known words win, then the rule that explains the most letters, then the commonest."""
        ranked = [((False, -1, 0), [token])]
        for rule, count in self._rules.items():
            if words := rule.apply(token):
                are_known = all(
                    word in self._known or word.lower() in self._known for word in words
                )
                ranked.append(((are_known, len(rule.old_start + rule.old_end), count), words))
        return max(ranked)[1]


def _unaccented(text: str) -> str:
    """Drops the acute and the grave, which mark stress, and keeps the length."""
    bare = unicodedata.normalize("NFD", text).replace("\u0301", "").replace("\u0300", "")
    bare = unicodedata.normalize("NFC", bare)
    return bare if len(bare) == len(text) else text
