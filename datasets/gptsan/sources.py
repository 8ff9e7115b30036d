"""Finds the text files of a set of records, and each one's class."""

import contextlib
import itertools
import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from longloom.common.base import tables
from longloom.common.base.buckets import BucketPath, locate
from longloom.common.base.cells import Record, cell_text, plain_name
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.base.sources import Reading, find_sources, table_texts
from longloom.common.base.tables import Table, suffix_of
from longloom.common.base.text import TextReader

_LISTS = (*tables.SUFFIXES, ".lst")
_FILE_FIELDS = ("filename", "file", "path", "filepath")
_CLASS_FIELDS = ("fileid", "class", "label", "author", "category")


class Source(NamedTuple):
    path: Path
    name: str | None = None
    """The name of its class."""


def class_numbers(names: Sequence[str]) -> dict[str, int]:
    """Classes that are all numbers are those numbers. Others are numbered in their order."""
    numeric = all(name.isascii() and name.isdecimal() and int(name) < 2**63 for name in names)
    return {name: int(name) if numeric else i for i, name in enumerate(names)}


def find_classified(source: PathLike, reading: Reading) -> list[Source]:
    path = locate(source)
    if path.is_file() and suffix_of(path) in _LISTS and reading.field:
        listed = _listed(path, reading)
        if listed:
            return listed
    files = find_sources(source)
    if not path.is_dir():
        names = [file.absolute().parent.name for file in files]
        return list(map(Source, files, names) if len(set(names)) > 1 else map(Source, files))
    folders = {file: file.relative_to(path).parts[:-1] for file in files}
    chosen = [Source(f, top[0]) for f, top in folders.items() if top and top[0][0] != "_"]
    if len({name for _, name in chosen}) < 2 or 2 * len(chosen) <= len(files):
        return list(map(Source, files))
    others = sorted(set(files) - {file for file, _ in chosen})
    if others:
        log.warning(
            f"Left out {len(others)} file(s) of no class, such as {others[0]}. A class is a "
            "sub-folder whose name does not start with an underscore."
        )
    return chosen


def documents(path: Path, reading: Reading, notices: dict[str, str]) -> Iterator[Iterator[bytes]]:
    """Yields the lines of each document: of the whole file, or of a record of a table."""
    if reading.is_table(path):
        yield from (iter(text.splitlines()) for text in table_texts(path, reading, notices))
    else:
        yield TextReader(reading.encoding).lines(path)


def first_lines(path: Path, reading: Reading, count: int) -> list[bytes]:
    lines = itertools.chain.from_iterable(documents(path, reading, {}))
    return list(itertools.islice(lines, count))


def _listed(path: Path, reading: Reading) -> list[Source]:
    """Returns the files that a table lists, or none if it holds the texts themselves."""

    def is_header(names: Sequence[str]) -> bool:
        has_files = any("." in name or "/" in name for name in names)
        return not has_files and (reading.names_text(names) or bool(_find(names, _FILE_FIELDS)))

    table, sources, notices = Table(path, reading, is_header), list[Source](), dict[str, str]()
    for place, record in table:
        if not sources and (reading.field in record or reading.names_text(list(record))):
            return []
        if not table.has_rows and not sources and not _find(list(record), [*_FILE_FIELDS, "1"]):
            return []
        fields = _file_and_class(record, place)
        name, label = (cell_text(record, field, place).strip() for field in fields)
        require(
            name and (not sources or bool(label) == bool(sources[0].name)),
            f"{place}: every row needs `filename,fileid`, or every row a file name alone.",
        )
        files = _find_file(name, path.parent)
        require(
            files,
            f"{place}: the file {name[:200]} does not exist. If this row is a header, see "
            "--header_row. If the table holds the texts, name their column with --field.",
        )
        sources.append(Source(files[0], label or None))
        table.took(fields, [name, label] if label else [name])
    require(sources, f"{path} is empty: it holds no text and lists no file.")
    table.report(notices)
    log.info(*notices.values())
    return sources


def _find_file(name: str, folder: Path) -> list[Path]:
    """Looks where the user stands, as GPTSAN does, and then beside the list."""
    with contextlib.suppress(RuntimeError, ValueError):  # A name may just start with a tilde.
        name = str(Path(name).expanduser())
    names = [name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))]  # For macOS.
    places = [start / spelling for spelling in names for start in (Path(), folder)]
    return [place for place in places if _is_file(place)]


def _is_file(path: Path) -> bool:
    if isinstance(path, BucketPath):
        return path.is_file()
    return os.path.isfile(path)  # noqa: PTH113 (never raises)


def _file_and_class(record: Record, place: str) -> tuple[str, str]:
    file = _find(list(record), _FILE_FIELDS) or next(iter(record), "")
    others = [name for name in record if name != file]
    label = _find(others, _CLASS_FIELDS)
    require(
        label or len(others) < 2,
        f"{place}: name the column of files `filename` and that of classes `fileid`, or the "
        f"column of texts with --field. The columns are {list(record)}.",
    )
    return file, label or "".join(others)


def _find(names: Sequence[str], usual: Sequence[str]) -> str | None:
    return next((name for plain in usual for name in names if plain_name(name) == plain), None)
