"""Cuts text files into documents, in parts of bounded size."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from longloom.common.base.errors import require, require_choice
from longloom.common.base.files import PathLike, find_files
from longloom.common.base.flags import Flag, Flags
from longloom.common.base.logs import log
from longloom.common.base.remote import local
from longloom.common.base.text import TextReader, json_records, to_bytes

TEXT_SUFFIXES = (".txt", ".jsonl")
ENCODING_FLAG = Flag("encoding", str, "The encoding of the text, such as shift_jis.", "utf-8")
INPUT_FLAGS = [
    Flag("input", str, "A file, a folder of .txt and .jsonl, or a quoted glob.", required=True),
    Flag("field", str, "The field of a .jsonl record that holds its text.", "text"),
    ENCODING_FLAG,
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading:
    """How to find documents in text files. A .jsonl file always has one in each record."""

    split: str = "file"
    field: str = "text"
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        require_choice("--split", self.split, ("file", "line"))

    @classmethod
    def from_flags(cls, flags: Flags) -> "Reading":
        split = getattr(flags, "split", cls.split)
        return cls(split=split, field=flags.field, encoding=flags.encoding)


class Part(NamedTuple):
    text: bytes
    ends_document: bool


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def find_sources(source: PathLike, suffixes: Sequence[str] = TEXT_SUFFIXES) -> list[Path]:
    """A folder gives its files with these suffixes. A file or a glob is taken at its word."""
    files = find_files(source)
    if not local(source).is_dir():
        return files
    chosen = [file for file in files if suffix_of(file) in suffixes and not _is_stray(file)]
    require(
        chosen,
        f"The folder {source} holds no {' or '.join(suffixes)} file. "
        f"Name other files with a quoted glob, such as '{Path(source, '*' + files[0].suffix)}'.",
    )
    if others := sorted(set(files) - set(chosen)):
        log.info(f"Left out {len(others)} other file(s) in {source}, such as {others[0].name}.")
    return chosen


def _is_stray(file: Path) -> bool:
    """Office's lock files."""
    return file.name.startswith("~$")


def read_parts(files: Sequence[Path], reading: Reading) -> Iterator[Part]:
    reader = TextReader(reading.encoding)
    for file in files:
        if suffix_of(file) == ".jsonl":
            for place, record in json_records(reader.lines(file), file, reading.field, str):
                yield Part(to_bytes(record[reading.field], place), True)
        elif reading.split == "line":
            yield from (Part(line, True) for line in reader.lines(file))
        else:
            yield from (Part(block, False) for block in reader.blocks(file))
            yield Part(b"", True)
    if converted := reader.converted:
        first = min(map(str, converted))
        log.info(f"Read CR line ends as LF in {len(converted)} file(s), such as {first}.")
