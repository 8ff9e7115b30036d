"""Reads and writes CoNLL-U. A sentence keeps its lines, so all that is not rewritten stays."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NoReturn

from longloom.common.base.errors import UserError, require
from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.base.sources import find_sources
from longloom.common.base.text import Source, TextReader, name_of, split_lines

FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
TAG_COLUMNS = ("upos", "xpos", "feats")
COLUMNS = ("lemma", *TAG_COLUMNS, "head", "deprel")
"""Those that a model can fill."""
SUFFIXES = (".conllu", ".conllup")
NO_VALUE, ROOT = "_", "0"
BYTE_ORDER_MARK = "\ufeff"
LONGEST_SENTENCE = 100_000
LONGEST_LINE = 4_000_000

Analysis = tuple[str, ...]
"""A word's UPOS, XPOS and FEATS."""

_QUOTED_QUOTE = 4 * '"'
_SHORT_FIELDS = FIELDS[:8]
_OLD_NAMES = {"upostag": "upos", "xpostag": "xpos"}
_GLOBAL_COLUMNS = re.compile(r"#\s*global\.columns\s*=(.*)", re.IGNORECASE)
_RANGE = re.compile(r"([1-9][0-9]{0,8})-([1-9][0-9]{0,8})")
_HEAD = re.compile(r"0|[1-9][0-9]{0,8}")
_EMPTY_NODE = re.compile(r"[0-9]+\.[1-9][0-9]*")


@dataclasses.dataclass
class Sentence:
    """Lines that follow a file's last sentence make one without words."""

    lines: list[str] = dataclasses.field(default_factory=list)
    """With their ends, comments and blank lines included."""
    words: dict[int, list[str]] = dataclasses.field(default_factory=dict)
    """The fields of each word, by its index in `lines`. The last field has the line's end."""
    columns: tuple[str, ...] = FIELDS
    is_plus: bool = False
    """Whether the file names its columns, as CoNLL-U Plus does."""
    file: str = ""
    first_line: int = 1
    format: str = "conllu"
    """What it was read from."""

    def forms(self) -> list[str]:
        index = self.columns.index("form")
        if index == len(self.columns) - 1:
            return self.values("form")
        return [fields[index] for fields in self.words.values()]

    def values(self, column: str) -> list[str]:
        """A column that the file lacks is `_` throughout."""
        if column not in self.columns:
            return [NO_VALUE] * len(self.words)
        index = self.columns.index(column)
        return [fields[index].strip() for fields in self.words.values()]

    def analyses(self) -> Iterator[Analysis]:
        return zip(*map(self.values, TAG_COLUMNS), strict=True)

    def checked(self, column: str) -> list[str]:
        """Returns the values of a column that is learned or scored, which must make sense."""
        values, count = self.values(column), len(self.words)
        for number, (index, value) in enumerate(zip(self.words, values, strict=True), start=1):
            if column == "head" and value != NO_VALUE:
                is_valid = _HEAD.fullmatch(value) and count >= int(value) != number
                fault = f"HEAD is {value[:20]!r}. Write the ID of another word, or 0 for the root"
            elif column == "deprel":
                is_valid, fault = len(value.split()) == 1, "DEPREL is empty or holds a space"
            else:
                is_valid, fault = bool(value), f"{column.upper()} is empty"
            if not is_valid:
                place = f"{self.file}, line {self.first_line + index}"
                raise UserError(f"{place}: {fault}. _ stands for no value.")
        return values

    def ranges(self) -> Iterator[tuple[int, int, dict[str, str]]]:
        """Yields each multi-word token's slice of the words, and its fields by column."""
        for index, line in enumerate(self.lines):
            if index not in self.words and not _bare(line).startswith("#"):
                fields = dict(zip(self.columns, map(_bare, line.split("\t")), strict=False))
                if span := _RANGE.fullmatch(fields.get("id", "")):
                    yield int(span[1]) - 1, int(span[2]), fields

    def set_values(self, column: str, values: Iterable[str]) -> None:
        index = self.columns.index(column)
        if index == len(self.columns) - 1:
            lasts = (fields[index] for fields in self.words.values())
            ends = [last.removeprefix(last.rstrip()) for last in lasts]
            values = [value + end for value, end in zip(values, ends, strict=True)]
        for fields, value in zip(self.words.values(), values, strict=True):
            fields[index] = value

    def set_misc(self, name: str, values: Iterable[str]) -> None:
        """Adds an item to each word's MISC, in the place of any of that name."""
        if self.columns == _SHORT_FIELDS:
            self._add_last_columns()
        miscs = []
        for old, value in zip(self.values("misc"), values, strict=True):
            kept = [x for x in old.split("|") if x.partition("=")[0] not in ("", NO_VALUE, name)]
            miscs.append("|".join([*kept, f"{name}={value}"]))
        self.set_values("misc", miscs)

    def __str__(self) -> str:
        lines = self.lines.copy()
        for index, fields in self.words.items():
            lines[index] = "\t".join(fields)
        return "".join(lines)

    def _add_last_columns(self) -> None:
        for index, line in enumerate(self.lines):
            if _bare(line)[:1] in ("", "#"):
                continue
            end = line.removeprefix(line.rstrip("\r\n"))
            fields = self.words.get(index) or line.split("\t")
            fields[7:] = fields[7].rstrip(), NO_VALUE, NO_VALUE + end
            self.lines[index] = "\t".join(fields)
        self.columns = FIELDS


def read_blocks(source: Source, encoding: str = "utf-8") -> Iterator[str]:
    require(encoding != "bytes", "--encoding bytes is for documents. Name the text's encoding.")
    return TextReader(encoding).verbatim(source)


def read_lines(source: Source, encoding: str = "utf-8") -> Iterator[list[str]]:
    return lines_of(read_blocks(source, encoding), name_of(source))


def lines_of(blocks: Iterator[str], name: str) -> Iterator[list[str]]:
    """Yields lines as they arrive. They end at LF, or at CR in a file that starts without LF."""
    first = next(blocks, "")
    end = "\r" if "\r" in first[:-1] and "\n" not in first else "\n"
    return split_lines(_limit_lines(itertools.chain([first], blocks), end, name), end, name)


def parse(blocks: Iterable[list[str]], name: str) -> Iterator[list[Sentence]]:
    """Yields the sentences that each block of lines completes."""
    parser = _Parser(name)
    for lines in blocks:
        yield parser.feed(lines)
    yield parser.finish()


def read_sentences(source: PathLike, encoding: str = "utf-8") -> Iterator[Sentence]:
    """Yields the sentences of a file, a folder or a glob. There must be one at least."""
    found = False
    for file in find_sources(source, SUFFIXES):
        for sentence in itertools.chain.from_iterable(parse(read_lines(file, encoding), str(file))):
            if sentence.words:
                found = True
                yield sentence
    require(found, f"{source} holds no sentence.")


def _limit_lines(blocks: Iterable[str], end: str, name: str) -> Iterator[str]:
    """A block is shorter than the limit, so only a line that spans blocks can pass it."""
    number, length = 1, 0
    for block in blocks:
        length += len(block.partition(end)[0])
        require(
            length <= LONGEST_LINE,
            f"{name}, line {number}: more than {LONGEST_LINE:,} characters. Write a word a line "
            "in CoNLL-U, or a sentence a line in plain text.",
        )
        if end in block:
            number += block.count(end)
            length = len(block.rpartition(end)[2])
        yield block


def _bare(text: str) -> str:
    """Files that were joined have byte-order marks inside."""
    return text.lstrip(BYTE_ORDER_MARK).strip()


def _advice(word_id: str, expected: int) -> str:
    if word_id.startswith('"'):
        return "Save the file without quotes around its fields"
    if expected == 1 and word_id.isdecimal():
        return "Number each sentence's words from 1, with no blank line between them"
    return "Number each sentence's words 1, 2, 3, and start a comment with #"


class _Parser:
    """Takes what is plain: odd blank lines and comments, stray spaces, a file of eight columns."""

    def __init__(self, name: str):
        self._name, self._number = name, 0
        self._sentence = Sentence()
        self._done: list[Sentence] = []
        self._range_end = self._range_line = 0
        self._warned: set[str] = set()
        self._valid_tags: set[str] = set()  # A block checks each of its tags once.
        self._use_columns(FIELDS, is_plus=False)
        self._width = 0  # The first word tells whether there are eight columns or ten.

    def feed(self, lines: list[str]) -> list[Sentence]:
        self._valid_tags.clear()
        for line in lines:
            self._number += 1
            fields = line.split("\t")
            is_usual = (
                len(fields) == self._width
                and self._id_index == 0
                and fields[0] == str(len(self._sentence.words) + 1)
            )
            if is_usual or self._is_word(line, fields):
                self._add_word(line, fields)
        done, self._done = self._done, []
        return done

    def finish(self) -> list[Sentence]:
        self._close()
        return self._done

    def _use_columns(self, columns: tuple[str, ...], is_plus: bool) -> None:
        self._columns, self._is_plus, self._width = columns, is_plus, len(columns)
        self._id_index = columns.index("id") if "id" in columns else None
        self._form_index = columns.index("form")
        self._tag_indices = [columns.index(tag) for tag in TAG_COLUMNS if tag in columns]

    def _add_word(self, line: str, fields: list[str]) -> None:
        form = fields[self._form_index].strip()
        if not form:
            self._refuse("FORM is empty. Write the word, or _ for none")
        if form == _QUOTED_QUOTE:
            self._warn(f"{form} is read as it stands. A spreadsheet saves one quote that way")
        for index in self._tag_indices:
            if fields[index] not in self._valid_tags:
                self._check_tag(fields[index], self._columns[index])
        self._sentence.words[len(self._sentence.lines)] = fields
        self._keep(line)

    def _check_tag(self, tag: str, column: str) -> None:
        if len(tag.split()) != 1:
            self._refuse(f"{column.upper()} is empty or holds a space. Write a tag, or _ for none")
        self._valid_tags.add(tag)

    def _is_word(self, line: str, fields: list[str]) -> bool:
        """Checks a line that is not plainly the next word, and keeps it if it is no word."""
        bare = _bare(line)
        if not bare:
            self._keep(line)
            if self._sentence.words:
                self._close()
            return False
        if bare.startswith("#") and not self._starts_with_hash_sign(fields):
            self._read_comment(bare)
            self._keep(line)
            return False
        self._check_width(fields)
        if self._id_index is None or self._is_word_id(_bare(fields[self._id_index])):
            return True
        self._keep(line)
        return False

    def _starts_with_hash_sign(self, fields: list[str]) -> bool:
        """Where ID is not the first column, a word's line can start as a comment does."""
        return self._id_index != 0 and len(fields) == self._width > 1 and bool(fields[1].strip())

    def _read_comment(self, comment: str) -> None:
        found = _GLOBAL_COLUMNS.match(comment)
        if not found:
            return
        columns = tuple(_OLD_NAMES.get(name, name) for name in found[1].lower().split())
        if "form" not in columns or len(set(columns)) < len(columns):
            self._refuse("global.columns must name FORM, and each column once, parted by spaces")
        if self._sentence.words or self._range_end:
            self._close_unparted()
        self._use_columns(columns, is_plus=True)

    def _is_word_id(self, word_id: str) -> bool:
        """Returns False for a range or an empty node, and refuses an ID that is out of order."""
        span = _RANGE.fullmatch(word_id)
        first = span[1] if span else word_id
        if first == "1" and self._may_restart():
            self._close_unparted()
        expected = len(self._sentence.words) + 1
        if word_id == str(expected):
            return True
        if span:
            if not self._range_end < int(span[1]) == expected < int(span[2]):
                self._refuse(f"the range {word_id} must span words from {expected}, and no range")
            self._range_end, self._range_line = int(span[2]), self._number
        elif not _EMPTY_NODE.fullmatch(word_id):
            advice = _advice(word_id, expected)
            self._refuse(f"the ID is {word_id[:20]!r} where {expected} should be. {advice}")
        return False

    def _may_restart(self) -> bool:
        """Two words in a row that are both numbered 1 are more likely misnumbered."""
        words, lines = self._sentence.words, self._sentence.lines
        return len(words) > 1 or (len(words) == 1 and lines[-1].startswith("#"))

    def _check_width(self, fields: list[str]) -> None:
        width = len(fields)
        while width > len(self._columns) and not fields[width - 1].strip():
            width -= 1
        if not self._width:
            columns = _SHORT_FIELDS if width == len(_SHORT_FIELDS) else FIELDS
            self._use_columns(columns, is_plus=False)
        if width != self._width:
            source = "global.columns" if self._is_plus else "CoNLL-U"
            advice = ". Put a tab between the fields" if width == 1 else ""
            self._refuse(
                f"{width} field(s), where {source} has {self._width} parted by tabs{advice}"
            )

    def _keep(self, line: str) -> None:
        if not self._sentence.lines:
            self._sentence.file, self._sentence.first_line = self._name, self._number
        self._sentence.lines.append(line)
        if len(self._sentence.lines) > LONGEST_SENTENCE:
            self._refuse(f"a sentence has more than {LONGEST_SENTENCE:,} lines. Split it")

    def _close_unparted(self) -> None:
        self._warn("no blank line before a sentence")
        self._close()

    def _close(self) -> None:
        sentence = self._sentence
        if self._range_end > len(sentence.words):
            self._number = self._range_line
            self._refuse("the range goes past the sentence's last word")
        if sentence.lines:
            sentence.columns, sentence.is_plus = self._columns, self._is_plus
            self._done.append(sentence)
        self._sentence, self._range_end = Sentence(), 0

    def _warn(self, fault: str) -> None:
        if fault not in self._warned:
            self._warned.add(fault)
            log.warning(f"{self._name}, line {self._number}: {fault}.")

    def _refuse(self, fault: str) -> NoReturn:
        raise UserError(f"{self._name}, line {self._number}: {fault}.")
