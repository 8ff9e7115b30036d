"""The sentences and words that `annotate` returns."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence

from longloom.tagger.conllu import NO_VALUE
from longloom.tagger.raw.tokens import Segment, Token


@dataclasses.dataclass(frozen=True)
class Word:
    """What the model does not predict is None, or no features."""

    id: int
    form: str
    lemma: str | None
    upos: str | None
    xpos: str | None
    feats: dict[str, str]
    head: int | None
    """The `id` of another word, or 0 for the root."""
    deprel: str | None
    start: int
    end: int
    """`text[start:end]` is its token, which several words may share."""


@dataclasses.dataclass(frozen=True)
class Sentence:
    text: str
    """On one line."""
    words: list[Word]
    starts_paragraph: bool


def sentences_of(segments: Sequence[Segment], tags: Mapping[str, list[str]]) -> Iterator[Sentence]:
    rows = (dict(zip(tags, values, strict=True)) for values in zip(*tags.values(), strict=True))
    for segment in segments:
        ids = itertools.count(1)
        words = [_word(next(ids), form, x, next(rows)) for x in segment.tokens for form in x.words]
        yield Sentence(segment.text(), words, segment.starts_paragraph)


def _word(word_id: int, form: str, token: Token, values: Mapping[str, str]) -> Word:
    feats = values.get("feats", NO_VALUE)
    items = (item.partition("=") for item in feats.split("|") if item != NO_VALUE)
    return Word(
        id=word_id,
        form=form,
        lemma=values.get("lemma"),
        upos=values.get("upos"),
        xpos=values.get("xpos"),
        feats={name: value for name, _, value in items},
        head=int(values["head"]) if "head" in values else None,
        deprel=values.get("deprel"),
        start=token.start,
        end=token.end,
    )
