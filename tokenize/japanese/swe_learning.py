"""Learns a vocabulary in the SWE file format.

Longer spellings get smaller ids, so SWE's rule of the smallest id takes the longest match.
"""

import collections
from collections.abc import Iterable

import numpy as np

from longloom.common.base.errors import require
from longloom.tokenize.japanese import rewriting
from longloom.tokenize.japanese.longest_match import (
    LONGEST,
    Matcher,
    code_points,
    spelling_of,
    windows,
)
from longloom.tokenize.japanese.rewriting import MARKS, TAGS, WHITESPACE, Emoji
from longloom.tokenize.samples import sample_lines

_MOST_LINES = 100_000
_SURPLUSES = (2.0, 1.4, 1.0)


def learn_vocabulary(texts: Iterable[bytes], vocab_size: int, emoji: Emoji) -> str:
    """Returns the text of a vocabulary file of at most `vocab_size` lines."""
    text = rewriting.rewrite("\n".join(sample_lines(texts, _MOST_LINES)), emoji)
    apart = {*WHITESPACE, *MARKS.values(), "\0", "\ufeff"}
    counts = collections.Counter(text)
    characters = [character for character, _ in counts.most_common() if character not in apart]
    # Other characters can fall back on their bytes, but these would lose their identity.
    lossy = {chr(code) for codes in rewriting.SYMBOLS.values() for code in codes}
    symbols = [character for character in characters if character in lossy]
    room = vocab_size - len(TAGS) - len(symbols)
    require(
        room > 0,
        f"--vocab_size {vocab_size} must exceed {vocab_size - room}: the tags, the bytes and "
        "this text's symbols.",
    )
    others = [character for character in characters if character not in lossy]
    rare = sum(counts[character] == 1 for character in others)
    others = others[: max(room // 2, min(room * 3 // 4, len(others) - rare))]
    spellings = _useful(code_points(text), room - len(others), {*others, *symbols} - {",", "<"})
    return "\n".join([*sorted(spellings, key=len, reverse=True), *others, *symbols, *TAGS])


def _useful(codes: np.ndarray, count: int, characters: set[str]) -> list[str]:
    """Starts from too many frequent spellings, and keeps those that save the most tokens."""
    allowed = np.isin(codes, [ord(character) for character in characters])
    codes, savings = codes * allowed, collections.Counter[str]()
    for length in range(2, LONGEST + 1):
        whole = (
            np.convolve(allowed, np.ones(length, int), "full")[length - 1 : len(codes)] == length
        )
        keys, seen = np.unique(windows(codes, length)[whole], return_counts=True)
        for i in np.argsort(-seen, kind="stable")[: 3 * count]:
            savings[spelling_of(int(keys[i]), length)] = seen[i] * (length - 1)
    spellings = [spelling for spelling, _ in savings.most_common(3 * count)]
    for surplus in _SURPLUSES:
        _, ids = Matcher({spelling: i for i, spelling in enumerate(spellings)}).match(codes)
        saved = np.bincount(ids[ids >= 0], minlength=len(spellings)) * [
            len(s) - 1 for s in spellings
        ]
        spellings = [
            spellings[i] for i in np.argsort(-saved, kind="stable")[: int(surplus * count)]
        ]
    return spellings
