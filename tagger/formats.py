"""Tells CoNLL-U from plain text, and reads each."""

import itertools
import re
from collections.abc import Callable, Iterator

from longloom.common.base.errors import UserError
from longloom.common.base.sources import suffix_of
from longloom.common.base.text import Source, is_path, name_of
from longloom.tagger import conllu, plain_text
from longloom.tagger.conllu import BYTE_ORDER_MARK, Sentence

PARSERS = {"conllu": conllu.parse, "text": plain_text.parse}
FORMATS = (*PARSERS, "raw")

_CONLLU_LINE = re.compile(
    r"#\s*(sent_id|text|newdoc id|newpar id|global\.columns)\s*="
    r"|# (newdoc|newpar)\s*$"
    r"|([^\t]*\t){7}"
    r"|1\t.*\t"
)
_FIRST_ID, _HEAD = re.compile(r"1(-\d+)?"), re.compile(r"\d+|_")
_LINE_END = re.compile(r"\r?\n|\r")
_LINES_LOOKED_AT, _CHARACTERS_LOOKED_AT = 100, 1 << 20

Reader = Callable[[Iterator[str], str], Iterator[list[Sentence]]]
"""Takes blocks of text, and their file's name."""


def read(
    file: Source, format: str | None, encoding: str = "utf-8", raw: Reader | None = None
) -> Iterator[list[Sentence]]:
    """Yields sentences as they arrive. Without `format`, the suffix or the first lines tell it.

    Plain text goes to `raw`, if there is one.
    """
    blocks, name = conllu.read_blocks(file, encoding), name_of(file)
    if format is None and is_path(file) and suffix_of(file) in conllu.SUFFIXES:
        format = "conllu"
    if format is None:
        is_conllu, blocks = looks_like_conllu(blocks)
        if is_conllu:
            parsed = conllu.parse(conllu.lines_of(blocks, name), name)
            return _advising(parsed, "raw" if raw else "text")
    if raw and format in (None, "raw"):
        first = next(filter(None, blocks), "").removeprefix(BYTE_ORDER_MARK)
        return raw(itertools.chain([first], blocks), name)
    return PARSERS[format or "text"](conllu.lines_of(blocks, name), name)


def looks_like_conllu(blocks: Iterator[str]) -> tuple[bool, Iterator[str]]:
    """Judges by the first lines, and returns the blocks from their start again."""
    text, lines, first = "", [], ""
    for block in blocks:
        text += block
        parts = _LINE_END.split(text, maxsplit=_LINES_LOOKED_AT)
        lines = [line.lstrip(BYTE_ORDER_MARK + " ") for line in parts[:_LINES_LOOKED_AT]]
        first = next((line for line in lines if line.strip()[:1] not in ("", "#")), "")
        if first or len(parts) > _LINES_LOOKED_AT or len(text) >= _CHARACTERS_LOOKED_AT:
            break
    is_conllu = any(map(_CONLLU_LINE.match, lines)) or _has_lost_its_tabs(first)
    return is_conllu, itertools.chain([text], blocks)


def _has_lost_its_tabs(line: str) -> bool:
    """A first word's line is known by its ID and HEAD, whatever parts its fields."""
    for fields in (line.split(), line.split(";"), line.split(",")):
        if len(fields) in (8, 10) and _FIRST_ID.fullmatch(fields[0]) and _HEAD.fullmatch(fields[6]):
            return True
    return False


def _advising(sentences: Iterator[list[Sentence]], format: str) -> Iterator[list[Sentence]]:
    try:
        yield from sentences
    except UserError as error:
        raise UserError(f"{error} If it is plain text, give --format {format}.") from None
