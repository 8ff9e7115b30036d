"""Finds the text files of a set of records, and each one's class."""

import csv
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.base.remote import local
from longloom.common.base.sources import Reading, find_sources, suffix_of
from longloom.common.base.text import TextReader, json_records, to_bytes

_LISTS = (".csv", ".tsv", ".lst")
_HEADERS = ("filename", "file", "path")


class Source(NamedTuple):
    path: Path
    name: str | None = None
    """The name of its class."""


def class_numbers(names: Sequence[str]) -> dict[str, int]:
    """Classes that are all numbers are those numbers. Others are numbered in their order."""
    numeric = all(name.isascii() and name.isdecimal() and int(name) < 2**63 for name in names)
    return {name: int(name) if numeric else i for i, name in enumerate(names)}


def find_classified(source: PathLike) -> list[Source]:
    path = local(source)
    if path.is_file() and suffix_of(path) in _LISTS:
        return _listed(path)
    files = find_sources(source)
    if not path.is_dir():
        names = [file.absolute().parent.name for file in files]
        return list(map(Source, files, names) if len(set(names)) > 1 else map(Source, files))
    folders = {file: file.relative_to(path).parts[:-1] for file in files}
    chosen = [Source(f, top[0]) for f, top in folders.items() if top and top[0][0] != "_"]
    if len({name for _, name in chosen}) < 2 or 2 * len(chosen) <= len(files):
        return list(map(Source, files))
    if others := sorted(set(files) - {file for file, _ in chosen}):
        log.warning(
            f"Left out {len(others)} file(s) of no class, such as {others[0]}. A class is a "
            "sub-folder whose name does not start with an underscore."
        )
    return chosen


def documents(path: Path, reading: Reading) -> Iterator[Iterator[bytes]]:
    """Yields the lines of each document: of the whole file, or of a record of JSON Lines."""
    lines = TextReader(reading.encoding).lines(path)
    if suffix_of(path) != ".jsonl":
        yield lines
        return
    for place, record in json_records(lines, path, reading.field, str):
        yield iter(to_bytes(record[reading.field], place).splitlines())


def first_lines(path: Path, reading: Reading, count: int) -> list[bytes]:
    return list(itertools.islice(itertools.chain.from_iterable(documents(path, reading)), count))


def _listed(path: Path) -> list[Source]:
    """A name is looked for where the user stands, as in the original, and then beside the list."""
    text = TextReader().text(path)
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    reader, sources = csv.reader(io.StringIO(text), delimiter=delimiter), list[Source]()
    for row in reader:
        cells = [cell.strip() for cell in row if cell.strip()]
        if not cells or (not sources and cells[0].lower() in _HEADERS):
            continue
        place = f"{path}, line {reader.line_num}"
        require(
            len(cells) <= 2 and (not sources or (len(cells) == 2) == bool(sources[0].name)),
            f"{place}: every row needs `filename,fileid`, or every row a file name alone.",
        )
        files = [f for f in (Path(cells[0]).expanduser(), path.parent / cells[0]) if f.is_file()]
        require(files, f"{place}: the file {cells[0]} does not exist.")
        sources.append(Source(files[0], *cells[1:]))
    require(sources, f"{path} lists no file.")
    return sources
