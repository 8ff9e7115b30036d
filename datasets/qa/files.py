"""Reads pairs from every kind of file, and counts what it cannot use."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from longloom.common.base import tables
from longloom.common.base.errors import require
from longloom.common.base.flags import Flag, Flags
from longloom.common.base.pickles import load_plain
from longloom.common.base.sources import ENCODING_FLAG, suffix_of
from longloom.common.base.text import TextReader, open_decompressed, to_bytes
from longloom.datasets.qa import fields as pair_fields
from longloom.datasets.qa import summaries
from longloom.tokenize.tokenizer import Tokenizer

SUFFIXES = (*tables.SUFFIXES, ".txt", ".pkl")
READING_FLAGS = [
    Flag("source_field", str, "The column or field of the questions. Default: by its name."),
    Flag("target_field", str, "The column or field of the answers. Default: by its name."),
    Flag("split_tag", str, "What parts question and answer in a .txt file.", "<|SEP|>"),
    Flag("pseudo_summary", bool, "Make a .txt file's most typical sentence its answer.", False),
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class PairReading:
    source_field: str | None = None
    target_field: str | None = None
    split_tag: str = "<|SEP|>"
    pseudo_summary: bool = False
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        require(self.split_tag, "--split_tag is empty. For files without one: --pseudo_summary.")
        require(self.encoding != "bytes", "Pairs are text, so --encoding must name an encoding.")

    @classmethod
    def from_flags(cls, flags: Flags) -> Self:
        return cls(
            **{flag.name: getattr(flags, flag.name) for flag in [*READING_FLAGS, ENCODING_FLAG]}
        )


class Pair(NamedTuple):
    texts: tuple[str, str]
    ids: tuple[np.ndarray, np.ndarray]


class PairReader:
    """Reads one file. `notices` has what happened to some of its pairs, and their places."""

    def __init__(self, path: Path, tokenizer: Tokenizer, reading: PairReading):
        self._path, self._tokenizer, self._reading = path, tokenizer, reading
        self.notices: dict[str, list[str]] = {}

    def read(self) -> list[Pair]:
        readers = {".pkl": self._pickled, ".txt": self._tagged}
        if self._reading.pseudo_summary:
            readers[".txt"] = self._summarized
        tokenizer, pairs = self._tokenizer, []
        for place, pair in readers.get(suffix_of(self._path), self._records)():
            # An end token that is already there would be doubled.
            source, target = (ids[: len(ids) - (tokenizer.end_id in ids[-1:])] for ids in pair.ids)
            controls = {tokenizer.end_id, tokenizer.separator_id}
            if not (len(source) and len(target) and all(text.strip() for text in pair.texts)):
                self._note("skipped for an empty side", place)
            elif tokenizer.read_tags or controls.isdisjoint([*source.tolist(), *target.tolist()]):
                pairs.append(Pair(pair.texts, (source, target)))
            else:
                self._note("skipped for a separator or end token inside (see --read_tags)", place)
        return pairs

    def _records(self) -> Iterator[tuple[str, Pair]]:
        asked, fields = (self._reading.source_field, self._reading.target_field), None
        usual = [*pair_fields.SOURCES, *pair_fields.TARGETS]
        names = {*usual, *(tables.plain_name(name) for name in asked if name)}
        for place, record in tables.read_records(self._path, self._reading.encoding, names):
            if not fields or record.keys().isdisjoint(fields):
                fields = pair_fields.choose_fields(record, place, *asked)
                for name in record.keys() & {"input", "context"} - {*fields}:
                    self._note(f"file(s) whose field `{name}` is not used", place)
            source, targets = pair_fields.read_fields(record, place, *fields)
            yield from ((place, self._encoded(source, target, place)) for target in targets)

    def _tagged(self) -> Iterator[tuple[str, Pair]]:
        place, tag = str(self._path), self._reading.split_tag
        source, *rest = self._text().split(tag)
        if len(rest) > 1:
            self._note(f"cut at a second {tag}", place)
        if rest:
            yield place, self._encoded(source, rest[0], place)
        else:
            self._note(f"skipped for having no {tag} (see --split_tag, --pseudo_summary)", place)

    def _summarized(self) -> Iterator[tuple[str, Pair]]:
        place, ids = str(self._path), self._tokenizer.encode(self._text())
        sentences = summaries.sentences_of(ids, self._tokenizer)
        if len(sentences) < 2:
            self._note("skipped for having fewer than two sentences", place)
            return
        if self._tokenizer.to_text(ids[sum(map(len, sentences)) :]).strip():
            self._note("cut after the last full sentence", place)
        yield place, self._decoded(*summaries.pseudo_summary(sentences))

    def _pickled(self) -> Iterator[tuple[str, Pair]]:
        with open_decompressed(self._path) as file:
            pairs = load_plain(file, self._path)
        require(isinstance(pairs, list), f"{self._path} must hold a list of pairs.")
        for number, pair in enumerate(pairs, start=1):
            place = f"{self._path}, pair {number}"
            require(
                isinstance(pair, list | tuple)
                and len(pair) == 2
                and all(isinstance(s, list) and all(type(i) is int for i in s) for s in pair),
                f"{place}: expected two lists of ids.",
            )
            self._tokenizer.check(pair[0] + pair[1], place)
            yield place, self._decoded(*(np.array(ids, np.int32) for ids in pair))

    def _text(self) -> str:
        return TextReader(self._reading.encoding).text(self._path)

    def _encoded(self, source: str, target: str, place: str) -> Pair:
        first, second = (self._tokenizer.encode(to_bytes(text, place)) for text in (source, target))
        return Pair((source, target), (first, second))

    def _decoded(self, source: np.ndarray, target: np.ndarray) -> Pair:
        end_id, to_text = self._tokenizer.end_id, self._tokenizer.to_text
        texts = to_text(source[source != end_id]), to_text(target[target != end_id])
        return Pair(texts, (source, target))

    def _note(self, what: str, place: str) -> None:
        self.notices.setdefault(what, []).append(place)
