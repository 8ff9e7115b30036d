"""Tells CoNLL-U from plain text, and reads either."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from longloom.common.base.errors import UserError
from longloom.common.base.sources import suffix_of
from longloom.common.base.text import Source, name_of
from longloom.tagger import conllu, plain_text
from longloom.tagger.conllu import BYTE_ORDER_MARK, Sentence

PARSERS = {"conllu": conllu.parse, "text": plain_text.parse}

_CONLLU_LINE = re.compile(
    r"#\s*(sent_id|text|newdoc id|newpar id|global\.columns)\s*="
    r"|# (newdoc|newpar)\s*$"
    r"|([^\t]*\t){7}"
    r"|1\t.*\t"
)
_FIRST_ID, _HEAD = re.compile(r"1(-\d+)?"), re.compile(r"\d+|_")
_LINES_LOOKED_AT = 100


def read(file: Source, format: str | None, encoding: str = "utf-8") -> Iterator[list[Sentence]]:
    """Yields sentences as they arrive. Without `format`, the suffix or the first lines tell it."""
    blocks, name = conllu.read_lines(file, encoding), name_of(file)
    if format is None and isinstance(file, Path) and suffix_of(file) in conllu.SUFFIXES:
        format = "conllu"
    if format:
        return PARSERS[format](blocks, name)
    is_conllu, blocks = looks_like_conllu(blocks)
    if is_conllu:
        return _advising_text(conllu.parse(blocks, name))
    return plain_text.parse(blocks, name)


def looks_like_conllu(blocks: Iterator[list[str]]) -> tuple[bool, Iterator[list[str]]]:
    """Judges by the first lines, and returns the blocks from their start again."""
    seen, lines, first = [], [], ""
    for block in blocks:
        seen.append(block)
        lines += [line.lstrip(BYTE_ORDER_MARK + " ") for line in block[:_LINES_LOOKED_AT]]
        first = next((line for line in lines if line.strip()[:1] not in ("", "#")), "")
        if first or len(lines) >= _LINES_LOOKED_AT:
            break
    is_conllu = any(map(_CONLLU_LINE.match, lines)) or _has_lost_its_tabs(first)
    return is_conllu, itertools.chain(seen, blocks)


def _has_lost_its_tabs(line: str) -> bool:
    """A first word's line is known by its ID and HEAD, whatever parts its fields."""
    for fields in (line.split(), line.split(";"), line.split(",")):
        if len(fields) in (8, 10) and _FIRST_ID.fullmatch(fields[0]) and _HEAD.fullmatch(fields[6]):
            return True
    return False


def _advising_text(sentences: Iterator[list[Sentence]]) -> Iterator[list[Sentence]]:
    try:
        yield from sentences
    except UserError as error:
        raise UserError(f"{error} If it is plain text, give --format text.") from None
