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

FIELDS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
FORM, MISC = 1, 9
COLUMNS = {"upos": 3, "xpos": 4, "feats": 5}
NO_VALUE = "_"
LONGEST_SENTENCE = 100_000

_SHORT_WIDTH = 8
_RANGE = re.compile(r"([1-9][0-9]{0,8})-([1-9][0-9]{0,8})")
_EMPTY_NODE = re.compile(r"[0-9]+\.[1-9][0-9]*")


@dataclasses.dataclass
class Sentence:
    """Lines that follow a file's last sentence make one without words."""

    lines: list[str] = dataclasses.field(default_factory=list)
    """With their ends, comments and blank lines included."""
    words: dict[int, list[str]] = dataclasses.field(default_factory=dict)
    """The fields of each word, by its place in `lines`. The last field has the line's end."""

    def forms(self) -> list[str]:
        return [fields[FORM] for fields in self.words.values()]

    def tags(self, column: str) -> list[str]:
        return [fields[COLUMNS[column]].strip() for fields in self.words.values()]

    def set_tags(self, column: str, tags: Iterable[str]) -> None:
        index = COLUMNS[column]
        for fields, tag in zip(self.words.values(), tags, strict=True):
            fields[index] = tag

    def set_misc(self, name: str, values: Iterable[str]) -> None:
        """Adds an item to each word's MISC, in the place of any of that name."""
        for fields, value in zip(self.words.values(), values, strict=True):
            if len(fields) == _SHORT_WIDTH:
                last = fields[-1].rstrip()
                fields[-1:] = last, NO_VALUE, NO_VALUE + fields[-1][len(last) :]
            old = fields[MISC].rstrip()
            kept = [x for x in old.split("|") if x.partition("=")[0] not in ("", NO_VALUE, name)]
            fields[MISC] = "|".join([*kept, f"{name}={value}"]) + fields[MISC][len(old) :]

    def __str__(self) -> str:
        lines = self.lines.copy()
        for place, fields in self.words.items():
            lines[place] = "\t".join(fields)
        return "".join(lines)


def read_lines(source: Source, encoding: str = "utf-8") -> Iterator[list[str]]:
    """Yields lines as they arrive. They end at LF, or at CR in a file that starts without LF."""
    require(encoding != "bytes", "--encoding bytes is for documents. Name the text's encoding.")
    blocks = TextReader(encoding).verbatim(source)
    first = next(blocks)
    end = "\r" if "\r" in first[:-1] and "\n" not in first else "\n"
    return split_lines(itertools.chain([first], blocks), end, name_of(source))


def parse(blocks: Iterable[list[str]], name: str) -> Iterator[list[Sentence]]:
    """Yields the sentences that each block of lines completes."""
    parser = _Parser(name)
    for lines in blocks:
        yield parser.feed(lines)
    yield parser.finish()


def read_sentences(source: PathLike, encoding: str = "utf-8") -> Iterator[Sentence]:
    """Yields the sentences of a file, a folder of .conllu files or a glob."""
    for file in find_sources(source, (".conllu",)):
        for sentences in parse(read_lines(file, encoding), str(file)):
            yield from (sentence for sentence in sentences if sentence.words)


class _Parser:
    """Takes what is plain: odd blank lines and comments, stray spaces, a file of eight columns."""

    def __init__(self, name: str):
        self._name, self._number, self._width = name, 0, 0
        self._sentence, self._done = Sentence(), list[Sentence]()
        self._range_end = self._range_line = self._unparted = 0

    def feed(self, lines: list[str]) -> list[Sentence]:
        for line in lines:
            self._number += 1
            fields, sentence = line.split("\t"), self._sentence
            count = len(sentence.words)
            usual = len(fields) == self._width and fields[0] == str(count + 1)
            if usual or self._is_word(line, fields):
                self._add_word(line, fields)
        done, self._done = self._done, []
        return done

    def finish(self) -> list[Sentence]:
        self._close()
        if self._unparted:
            log.warning(f"{self._name}, line {self._unparted}: no blank line before a sentence.")
        return self._done

    def _add_word(self, line: str, fields: list[str]) -> None:
        if len(f"{fields[3]} {fields[4]} {fields[5]}".split()) != 3 or not fields[FORM].strip():
            self._refuse("FORM, UPOS, XPOS or FEATS is empty (write _), or a tag holds a space")
        if not (fields[3].strip() and fields[4].strip() and fields[5].strip()):
            self._refuse("UPOS, XPOS or FEATS is empty. Write _ for no value")
        self._sentence.words[len(self._sentence.lines)] = fields
        self._keep(line)

    def _is_word(self, line: str, fields: list[str]) -> bool:
        """Checks a line that is not plainly the next word, and keeps it if it is no word."""
        bare = line.lstrip("\ufeff").strip()  # Files that were joined have marks inside.
        if not bare or bare.startswith("#"):
            self._keep(line)
            if not bare and self._sentence.words:
                self._close()
            return False
        self._check_width(fields)
        number = fields[0].lstrip("\ufeff").strip()
        span = _RANGE.fullmatch(number)
        if (span[1] if span else number) == "1" and self._may_restart():
            self._unparted = self._unparted or self._number
            self._close()
        expected = len(self._sentence.words) + 1
        if number == str(expected):
            return True
        if span:
            if not self._range_end < int(span[1]) == expected < int(span[2]):
                self._refuse(f"the range {number} must span words from {expected}, and no range")
            self._range_end, self._range_line = int(span[2]), self._number
        elif not _EMPTY_NODE.fullmatch(number):
            self._refuse(f"the ID is {number[:20]!r} where {expected} should be")
        self._keep(line)
        return False

    def _may_restart(self) -> bool:
        """Two words in a row that are both numbered 1 are more likely misnumbered."""
        words, lines = self._sentence.words, self._sentence.lines
        return len(words) > 1 or (len(words) == 1 and lines[-1].startswith("#"))

    def _check_width(self, fields: list[str]) -> None:
        width = len(fields)
        while width > (self._width or len(FIELDS)) and not fields[width - 1].strip():
            width -= 1
        if not self._width:
            self._width = _SHORT_WIDTH if width == _SHORT_WIDTH else len(FIELDS)
        if width != self._width:
            self._refuse(f"{width} field(s), where CoNLL-U has {self._width} parted by tabs")

    def _keep(self, line: str) -> None:
        self._sentence.lines.append(line)
        if len(self._sentence.lines) > LONGEST_SENTENCE:
            self._refuse(f"a sentence has more than {LONGEST_SENTENCE:,} lines")

    def _close(self) -> None:
        if self._range_end > len(self._sentence.words):
            self._number = self._range_line
            self._refuse("the range goes past the sentence's last word")
        if self._sentence.lines:
            self._done.append(self._sentence)
        self._sentence, self._range_end = Sentence(), 0

    def _refuse(self, fault: str) -> NoReturn:
        raise UserError(f"{self._name}, line {self._number}: {fault}.")
