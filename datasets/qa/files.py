"""Reads pairs from every kind of file, and counts what it cannot use."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from longloom.common.base import tables
from longloom.common.base.cells import Record
from longloom.common.base.errors import require
from longloom.common.base.flags import Flag
from longloom.common.base.pickles import load_plain
from longloom.common.base.tables import DIALECT_FLAGS, Dialect, Table, suffix_of
from longloom.common.base.text import TextReader, open_decompressed, to_bytes
from longloom.datasets.qa import chats, summaries
from longloom.datasets.qa import fields as pair_fields
from longloom.datasets.qa.fields import Fields
from longloom.tokenize.tokenizer import Tokenizer

SUFFIXES = (*tables.SUFFIXES, ".txt", ".pkl")
READING_FLAGS = [
    Flag("source_field", str, "The column or field of the questions. Default: by its name."),
    Flag("target_field", str, "The column or field of the answers. Default: by its name."),
    Flag("split_tag", str, "What parts question and answer in a .txt file.", "<|SEP|>"),
    Flag("pseudo_summary", bool, "Make a .txt file's most typical sentence its answer.", False),
    *DIALECT_FLAGS,
]
_EMPTY_SIDE = "skipped for an empty side"
# What pandas and Excel leave in a cell that held a list, an object or no value.
_NOT_PROSE = re.compile(r"""\[\{?['"].*\]|\{['"].*\}|#N/A|NaN""", re.DOTALL)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PairReading(Dialect):
    source_field: str | None = None
    target_field: str | None = None
    split_tag: str = "<|SEP|>"
    pseudo_summary: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.split_tag, "--split_tag is empty. For files without one: --pseudo_summary.")
        require(self.encoding != "bytes", "Pairs are text, so --encoding must name an encoding.")


class Pair(NamedTuple):
    texts: tuple[str, str]
    ids: tuple[np.ndarray, np.ndarray]
    history: tuple[chats.Turn, ...] = ()


class PairReader:
    """Reads one file. `notices` has what happened to some of its pairs, and their places."""

    def __init__(self, path: Path, tokenizer: Tokenizer, reading: PairReading):
        self._path, self._tokenizer, self._reading = path, tokenizer, reading
        self.notices: dict[str, list[str]] = {}
        self.taken: dict[str, str] = {}
        """The notice of how a table was read."""

    def read(self) -> list[Pair]:
        readers = {".pkl": self._pickled, ".txt": self._tagged}
        if self._reading.pseudo_summary:
            readers[".txt"] = self._summarized
        tokenizer, pairs = self._tokenizer, []
        for place, pair in readers.get(suffix_of(self._path), self._records)():
            # An end token that is already there would be doubled.
            source, target = (x[:-1] if tokenizer.end_id in x[-1:] else x for x in pair.ids)
            controls = {tokenizer.end_id, tokenizer.separator_id}
            if not (len(source) and len(target) and all(text.strip() for text in pair.texts)):
                self._note(_EMPTY_SIDE, place)
            elif tokenizer.read_tags or controls.isdisjoint([*source.tolist(), *target.tolist()]):
                pairs.append(pair._replace(ids=(source, target)))
            else:
                self._note("skipped for a separator or end token inside (see --read_tags)", place)
        return pairs

    def _records(self) -> Iterator[tuple[str, Pair]]:
        asked, chosen = (self._reading.source_field, self._reading.target_field), None
        table = Table(self._path, self._reading, lambda x: pair_fields.names_pairs(x, *asked))
        for place, record in table:
            if not record:
                self._note(_EMPTY_SIDE, place)
                continue
            fields = pair_fields.spelled(chosen, record, place) if chosen else None
            if fields is None or record.keys().isdisjoint(fields[:2]):
                chosen = pair_fields.choose_fields(record, place, *asked)
                fields = pair_fields.spelled(chosen, record, place)
            if fields.is_chat or any(pair_fields.is_turns(record.get(x)) for x in fields[:2]):
                texts, used = self._exchanges(record, place, fields), [*fields[:2], "system"]
            else:
                source, targets, used = pair_fields.read_fields(record, place, fields)
                texts = [chats.Exchange(source, target) for target in targets]
            for source, target, history in texts:
                table.took(used, (source, target))
                if table.has_rows and _NOT_PROSE.fullmatch(target):
                    self._note("kept as text, though the answer looks like a list or a gap", place)
                yield place, self._encoded(source, target, place)._replace(history=history)
        table.report(self.taken)

    def _exchanges(self, record: Record, place: str, fields: Fields) -> list[chats.Exchange]:
        turns = chats.read_turns(record.get(fields.source), chats.USER, place)
        if not fields.is_chat:
            turns += chats.read_turns(record.get(fields.target), chats.ASSISTANT, place)
        if isinstance(record.get("system"), str):  # ShareGPT keeps it beside the turns.
            turns.insert(0, chats.Turn(chats.SYSTEM, record["system"]))
        for role, text in turns:
            to_bytes(text, place)
            if role not in chats.ROLES:
                self._note(f"turn(s) of the role {role!r} left out", place)
        return list(chats.exchanges(turns)) or [chats.Exchange("", "")]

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
        sides = to_bytes(source, place), to_bytes(target, place)
        first, second = map(self._tokenizer.encode, sides)
        for side in sides:
            self._tokenizer.warn_of_loss(side, place)
        return Pair((source, target), (first, second))

    def _decoded(self, source: np.ndarray, target: np.ndarray) -> Pair:
        end_id, to_text = self._tokenizer.end_id, self._tokenizer.to_text
        texts = to_text(source[source != end_id]), to_text(target[target != end_id])
        return Pair(texts, (source, target))

    def _note(self, what: str, place: str) -> None:
        self.notices.setdefault(what, []).append(place)
