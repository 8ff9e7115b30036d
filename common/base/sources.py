"""Cuts text files into documents, in parts of bounded size."""

import dataclasses
import glob
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from longloom.common.base import tables
from longloom.common.base.buckets import locate
from longloom.common.base.cells import cell_text, find_field, plain_name
from longloom.common.base.errors import UserError, require, require_choice, suggestion
from longloom.common.base.files import PathLike, find_files
from longloom.common.base.flags import Flag
from longloom.common.base.logs import log
from longloom.common.base.tables import DIALECT_FLAGS, Dialect, Table, suffix_of
from longloom.common.base.text import TextReader, to_bytes
from longloom.common.base.trees import SourceTree

TEXT_SUFFIXES = (".txt", ".jsonl")
ENCODING_FLAG = Flag("encoding", str, "The encoding of the text, such as shift_jis.", "utf-8")
INPUT_FLAGS = [
    Flag("input", str, "A text file or table, a folder of them, or a quoted glob.", required=True),
    Flag("field", str, "The field of a table that holds the text. '' reads plain text.", "text"),
    ENCODING_FLAG,
    *DIALECT_FLAGS,
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading(Dialect):
    """How to find documents in files. A table always has one in each record."""

    split: str = "file"
    field: str = "text"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("--split", self.split, ("file", "line", "folder"))

    def is_table(self, path: Path) -> bool:
        return bool(self.field) and suffix_of(path) in (*tables.SUFFIXES, *tables.UNREAD_SUFFIXES)

    def names_text(self, fields: Sequence[str]) -> bool:
        return not self.field.isdecimal() and plain_name(self.field) in map(plain_name, fields)


class Part(NamedTuple):
    text: bytes
    ends_document: bool


def find_sources(source: PathLike, suffixes: Sequence[str] = TEXT_SUFFIXES) -> list[Path]:
    """A folder gives its files with these suffixes. A file or a glob is taken at its word."""
    files = find_files(source)
    if not locate(source).is_dir():
        return files
    visible = [file for file in files if not _is_stray(file)]
    chosen = [file for file in visible if suffix_of(file) in suffixes]
    if not chosen and ".jsonl" in suffixes:  # Beside text files, tables are mostly about them.
        chosen = [file for file in visible if suffix_of(file) in tables.SUFFIXES]
    example = Path(glob.escape(str(source)), "*" + files[0].suffix)
    require(
        chosen,
        f"The folder {source} holds no {' or '.join(suffixes)} file. "
        f"Name other files with a quoted glob, such as '{example}'.",
    )
    others = sorted(set(files) - set(chosen))
    if others:
        log.info(f"Left out {len(others)} other file(s) in {source}, such as {others[0].name}.")
    return chosen


def as_tree(source: PathLike, suffixes: Sequence[str]) -> SourceTree | None:
    """A folder without these files is a tree of source files, unless most of it is tables."""
    if isinstance(source, SourceTree):
        return source
    if not locate(source).is_dir():
        return None
    kinds = [suffix_of(file) for file in find_files(source) if not _is_stray(file)]
    usual = sum(kind in suffixes for kind in kinds)
    if usual and 2 * usual < len(kinds):
        log.warning(f"Most files in {source} are left out. --include '*' reads all of its text.")
    of_tables = sum(kind in (*tables.SUFFIXES, *tables.UNREAD_SUFFIXES) for kind in kinds)
    return None if usual or 2 * of_tables >= len(kinds) else SourceTree(source)


def lacks_field(path: Path, reading: Reading) -> bool:
    """Whether a table that is also plain text has no text to give as a table."""
    if suffix_of(path) not in (".csv", ".tsv", ".json"):
        return False
    try:
        next(table_texts(path, reading, {}), None)
    except UserError:
        return True
    return False


def _is_stray(file: Path) -> bool:
    """Office's lock files."""
    return file.name.startswith("~$")


def read_parts(
    files: Sequence[Path], reading: Reading, continued: Collection[Path] = ()
) -> Iterator[Part]:
    """The document of a `continued` file goes on in the next, after a line break."""
    reader, notices = TextReader(reading.encoding), dict[str, str]()
    for file in files:
        if reading.is_table(file):
            yield from (Part(text, True) for text in table_texts(file, reading, notices))
        elif reading.split == "line":
            yield from (Part(line, True) for line in reader.lines(file))
        else:
            yield from (Part(block, False) for block in reader.blocks(file))
            yield Part(b"\n", False) if file in continued else Part(b"", True)
    for notice in notices.values():
        log.info(notice)
    if reader.converted:
        first = min(map(str, reader.converted))
        log.info(f"Read CR line ends as LF in {len(reader.converted)} file(s), such as {first}.")


def table_texts(path: Path, reading: Reading, notices: dict[str, str]) -> Iterator[bytes]:
    """Yields the text of each record, and then adds to `notices` what was taken."""
    table = Table(path, reading, reading.names_text)
    for place, record in table:
        field = find_field(record, reading.field, place, exact=True)
        if field is None:
            raise UserError(
                f"{place}: {reading.field!r} is not a field. {suggestion(reading.field, record)} "
                "`datasets documents --field` names another, and --field '' reads plain text."
            )
        text = cell_text(record, field, place)
        table.took([field], [text])
        yield to_bytes(text, place)
    table.report(notices)
