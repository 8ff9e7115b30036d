"""A whole treebank in four bytes a word and column: each distinct value is kept once."""

import array
import dataclasses
import hashlib
import itertools
import json
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Generic, Self, TypeVar

import numpy as np

from longloom.tagger.conllu import NO_VALUE, TAG_COLUMNS, Analysis, Sentence
from longloom.tagger.raw.writing import Writing, WrittenToken, tokens_of, with_writings

Value = TypeVar("Value", bound=Hashable)


@dataclasses.dataclass(frozen=True)
class Categorical(Generic[Value]):
    """A sequence, as its distinct values in order of appearance and an index for each entry."""

    values: list[Value]
    codes: np.ndarray

    def __iter__(self) -> Iterator[Value]:
        return map(self.values.__getitem__, self.codes.data)

    def counts(self) -> dict[Value, int]:
        return dict(zip(self.values, np.bincount(self.codes).tolist(), strict=True))

    def json_parts(self) -> Iterator[bytes]:
        """Encodes each distinct value once."""
        return json_list(Categorical(list(map(json.dumps, self.values)), self.codes))

    def select(self, mask: np.ndarray) -> "Categorical[Value]":
        codes = self.codes[mask]
        used = np.bincount(codes, minlength=len(self.values)) > 0
        renumbered = np.cumsum(used, dtype=np.int32) - 1
        return Categorical(list(itertools.compress(self.values, used)), renumbered[codes])


class CategoricalBuilder(Generic[Value]):
    def __init__(self) -> None:
        self._known: dict[Value, int] = {}
        self._codes = array.array("i")

    def extend(self, values: Iterable[Value]) -> Self:
        known = self._known
        self._codes.extend([known.setdefault(value, len(known)) for value in values])
        return self

    def build(self) -> Categorical[Value]:
        return Categorical(list(self._known), np.asarray(self._codes, np.int32))


@dataclasses.dataclass(frozen=True)
class Treebank:
    forms: Categorical[str]
    analyses: Categorical[Analysis]
    lengths: list[int]
    """The number of words in each sentence."""
    extras: Mapping[str, Categorical[str]] = dataclasses.field(default_factory=dict)
    """The other columns that were asked for."""
    writings: Categorical[Writing] | None = None

    @classmethod
    def of(
        cls, sentences: Iterable[Sentence], columns: Sequence[str] = (), has_text: bool = False
    ) -> Self:
        forms, analyses, lengths = CategoricalBuilder[str](), CategoricalBuilder[Analysis](), []
        extras = {column: CategoricalBuilder[str]() for column in columns}
        writings = CategoricalBuilder[Writing]()
        for sentence, own in with_writings(sentences) if has_text else ((x, []) for x in sentences):
            forms.extend(sentence.forms())
            analyses.extend(sentence.analyses())
            lengths.append(len(sentence.words))
            writings.extend(own)
            for column, values in extras.items():
                values.extend(sentence.checked(column))
        built = {column: values.build() for column, values in extras.items()}
        written = writings.build() if has_text else None
        return cls(forms.build(), analyses.build(), lengths, built, written)

    def __len__(self) -> int:
        return len(self.lengths)

    def sentences(self) -> Iterator[list[str]]:
        """Yields the forms of each."""
        forms = iter(self.forms)
        return (list(itertools.islice(forms, length)) for length in self.lengths)

    def tokens(self) -> Iterator[list[WrittenToken]]:
        """Yields those of each sentence."""
        writings = iter(self.writings or ())
        for forms in self.sentences():
            yield tokens_of(forms, itertools.islice(writings, len(forms)))

    def columns(self) -> dict[str, Iterable[str]]:
        tags = zip(TAG_COLUMNS, zip(*self.analyses.values, strict=True), strict=True)
        codes = self.analyses.codes
        return {**{name: Categorical(list(values), codes) for name, values in tags}, **self.extras}

    def has(self, column: str) -> bool:
        return column in self.extras and self.extras[column].values != [NO_VALUE]

    def select(self, sentence_mask: np.ndarray) -> "Treebank":
        word_mask = np.repeat(sentence_mask, self.lengths)
        lengths = list(itertools.compress(self.lengths, sentence_mask))
        forms, analyses = self.forms.select(word_mask), self.analyses.select(word_mask)
        extras = {column: values.select(word_mask) for column, values in self.extras.items()}
        writings = self.writings.select(word_mask) if self.writings else None
        return Treebank(forms, analyses, lengths, extras, writings)

    def fingerprint(self) -> str:
        """Runs store it. It hashes the JSON of `[sentences, analyses]`, then of all else."""
        digest = hashlib.sha256(b"[")
        for part in json_list(map(json.dumps, self.sentences())):
            digest.update(part)
        digest.update(b", ")
        for part in self.analyses.json_parts():
            digest.update(part)
        digest.update(b"]")
        for more in filter(None, [*self.extras.values(), self.writings]):
            for part in more.json_parts():
                digest.update(part)
        return digest.hexdigest()[:12]


def json_list(items: Iterable[str]) -> Iterator[bytes]:
    """Yields in parts what `json.dumps` makes of a list, given the JSON of each item."""
    items, separator = iter(items), ""
    yield b"["
    while some := list(itertools.islice(items, 1000)):
        yield (separator + ", ".join(some)).encode()
        separator = ", "
    yield b"]"
