"""Reads from CoNLL-U how its words were written: in which tokens, and with which gaps."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from longloom.tagger.conllu import Sentence
from longloom.tagger.raw.units import NO_GAP, PARAGRAPH, SPACE

_NEW_PARAGRAPH = re.compile(r"\W*#\s*new(par|doc)\b")
_NO_SPACE = re.compile(r"(^|\|)\s*SpaceAfter\s*=\s*No\s*($|\|)", re.IGNORECASE)
_GAPS = {NO_GAP: "", SPACE: " ", PARAGRAPH: "\n\n"}


class Writing(NamedTuple):
    """Each word has one. Most are alike, so a treebank keeps few."""

    words: int
    """Those of the token that starts with this word, or 0."""
    form: str
    """Of that token, if it has several words."""
    gap: int


class WrittenToken(NamedTuple):
    form: str
    words: list[str]
    gap: int


def with_writings(sentences: Iterable[Sentence]) -> Iterator[tuple[Sentence, list[Writing]]]:
    """A sentence's last gap is known from the comments of the next."""
    held = None
    for sentence in sentences:
        if held and any(map(_NEW_PARAGRAPH.match, sentence.lines[: min(sentence.words)])):
            writings = held[1]
            last = max(i for i, writing in enumerate(writings) if writing.words)
            writings[last] = writings[last]._replace(gap=PARAGRAPH)
        if held:
            yield held
        held = sentence, _writings(sentence)
    if held:
        yield held


def tokens_of(forms: list[str], writings: Iterable[Writing]) -> list[WrittenToken]:
    return [
        WrittenToken((own.form or forms[i]).strip(), forms[i : i + own.words], own.gap)
        for i, own in enumerate(writings)
        if own.words
    ]


def text_of(tokens: Iterable[WrittenToken]) -> str:
    return "".join(token.form + _GAPS[token.gap] for token in tokens)


def _writings(sentence: Sentence) -> list[Writing]:
    writings = [Writing(1, "", _gap(misc)) for misc in sentence.values("misc")]
    for first, stop, fields in sentence.ranges():
        own = Writing(stop - first, fields["form"], _gap(fields.get("misc", "")))
        writings[first:stop] = [own] + [Writing(0, "", NO_GAP)] * (own.words - 1)
    return writings


def _gap(misc: str) -> int:
    return NO_GAP if _NO_SPACE.search(misc) else SPACE
