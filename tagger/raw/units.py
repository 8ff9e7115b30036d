"""Text as the splitter sees it: visible characters, each with the kind of gap that follows it."""

import functools
import unicodedata
import zlib
from typing import NamedTuple, Self

import numpy as np
import regex

from longloom.tagger.normalizer import INVISIBLE, Normalizer

NO_GAP, SPACE, PARAGRAPH = range(3)
SPACES = r"[\s\x1c-\x1f\ufeff]"

# A grapheme cluster, such as a letter with its accents or a family of emoji, is never split.
# Invisible marks join a neighbour. The first choice is only a short cut.
_CLUSTER, _MARK = rf"(?:\p{{GCB=Prepend}}|(?!{SPACES})\X)", f"[{INVISIBLE}]"
_UNIT = regex.compile(rf"([!-~](?=[ -~])|{_MARK}*{_CLUSTER}{_MARK}*)({SPACES}*)")
_LINE_END = regex.compile(r"\r\n|[\n\r\x85\u2028]")
_LONGEST_RUN = 24
_GRADES = (1, 3, 10)
COMMON = len(_GRADES)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_PLAIN = Normalizer()


class Units(NamedTuple):
    """The first three are hashes."""

    letters: np.ndarray
    categories: np.ndarray
    scripts: np.ndarray
    """0 for what is no letter."""
    gaps: np.ndarray

    @classmethod
    def of(cls, units: list[str], gaps: np.ndarray) -> Self:
        numbers: dict[str, int] = {}
        codes = [numbers.setdefault(unit, len(numbers)) for unit in units]
        described = np.array(list(map(_describe, numbers)), np.uint32).reshape(-1, 3)[codes]
        return cls(described[:, 0], described[:, 1], described[:, 2], gaps.astype(np.uint8))

    def keys(self, capitals: np.ndarray) -> np.ndarray:
        """Returns [unit, feature]. None depends on another paragraph."""
        is_last = self.gaps == PARAGRAPH
        gaps_before = np.concatenate([[PARAGRAPH], self.gaps])[:-1]
        before = np.where(gaps_before == PARAGRAPH, 0, np.roll(self.letters, 1))
        after = np.where(is_last, 0, np.roll(self.letters, -1))
        features = (
            (self.letters,),
            (self.categories + capitals, gaps_before, self.gaps),
            (self.scripts,),
            (self.letters, self.gaps, after),
            (before, gaps_before, self.letters, self.gaps, after),
            (self._spelled_at_ends(),),
        )
        keys = np.stack([_hash(i, *parts) for i, parts in enumerate(features)], axis=-1)
        return _storable(keys)

    def lower_case_words(self) -> np.ndarray:
        firsts, _, words = self._runs()
        return _storable(words[self.categories[firsts] == _checksum("Ll")])

    def capitals(self, lower_case_words: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Grades a capital by how often its word has none: 0 in `Thea`, and COMMON in `The`."""
        firsts, _, words = self._runs()
        is_capital = self.categories[firsts] == _checksum("Lu")
        numbers = numbers_among(lower_case_words, _storable(words[is_capital]))
        times = np.concatenate([[0], counts])[numbers]
        grades = np.zeros_like(self.categories)
        grades[firsts[is_capital]] = np.digitize(times, _GRADES)
        return grades

    def _spelled_at_ends(self) -> np.ndarray:
        """The last letter of a word stands for all of it."""
        (_, lasts, words), spelled = self._runs(), np.zeros(len(self.gaps), np.uint64)
        spelled[lasts] = words
        return spelled

    def _runs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the first and last unit and the hash of each word: a run in one script."""
        ends = (self.gaps != NO_GAP) | (self.scripts == 0)
        ends |= self.scripts != np.roll(self.scripts, -1)
        ends[-1:] = True
        stops = np.flatnonzero(ends) + 1
        lengths = np.diff(stops, prepend=0)
        places = np.arange(len(ends)) - np.repeat(stops - lengths, lengths)
        sums = np.add.reduceat(_hash(0, self.letters, places), stops - lengths)
        return stops - lengths, stops - 1, np.where(lengths > _LONGEST_RUN, 1, sums)


def numbers_among(known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Returns each key's place among the sorted `known` ones, counted from 1, or else 0."""
    places = np.searchsorted(known, keys)
    return np.where(np.concatenate([known, [-1]])[places] == keys, places + 1, 0)


def cut(text: str) -> tuple[list[str], list[str]]:
    """Returns the units, and the spaces after each."""
    parts = _UNIT.split(text)
    return parts[1::3], parts[2::3]


def gaps_of(spaces: list[str], is_spaced: bool) -> np.ndarray:
    kinds = {own: _gap(own, is_spaced) for own in set(spaces)}
    return np.fromiter(map(kinds.__getitem__, spaces), np.uint8, len(spaces))


def _gap(spaces: str, is_spaced: bool) -> int:
    """A language without spaces breaks its lines anywhere, even inside a word."""
    line_ends = len(_LINE_END.findall(spaces))
    if line_ends > 1 or "\u2029" in spaces:
        return PARAGRAPH
    if not spaces or (line_ends and not is_spaced):
        return NO_GAP
    return SPACE


@functools.lru_cache(1 << 14)
def _describe(unit: str) -> tuple[int, int, int]:
    plain = _PLAIN(unit).replace("...", ".") or unit
    category, script = unicodedata.category(plain[0]), 0
    if category.startswith("L"):
        script = _checksum(unicodedata.name(plain[0], "?").split()[0])
    letter = "0" if category == "Nd" else plain.lower()
    return _checksum(letter), _checksum(category), script


def _storable(hashes: np.ndarray) -> np.ndarray:
    return (hashes >> np.uint64(11)).astype(np.int64)  # JSON is exact to 53 bits.


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"))


def _hash(seed: int, *parts: np.ndarray) -> np.ndarray:
    mixed = np.full(len(parts[0]), seed + 1, np.uint64) * _MULTIPLIER
    for part in parts:
        mixed = (mixed ^ part.astype(np.uint64)) * _MULTIPLIER
        mixed ^= mixed >> np.uint64(29)
    return mixed
