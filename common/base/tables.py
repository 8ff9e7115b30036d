"""Reads CSV, TSV, spreadsheets, JSON and JSON Lines as records whose cells are text."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from longloom.common.base import spreadsheets
from longloom.common.base.errors import UserError, require
from longloom.common.base.logs import log
from longloom.common.base.sources import suffix_of
from longloom.common.base.text import LONGEST_LINE, TextReader

SUFFIXES = (".csv", ".tsv", spreadsheets.SUFFIX, ".json", ".jsonl")
Record = dict[str, Any]
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_BLANK = re.compile(r"\s*")
_LABEL = re.compile(r"[^\W\d][\w-]{0,23}")
_SNIFFED_ROWS = 50


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def read_records(path: Path, encoding: str, names: Collection[str]) -> Iterator[tuple[str, Record]]:
    """Yields each record with its place. A table's row with one of `names` is its header.

    The columns of a table without a header, and the items of a JSON list, are named 1, 2 and on.
    """
    suffix = suffix_of(path)
    require(suffix not in (".xls", ".ods"), f"Save {path} as .xlsx or .csv.")
    if suffix == spreadsheets.SUFFIX:
        return _table_records(path, spreadsheets.read_rows(path), names)
    text = TextReader(encoding).text(path)
    if suffix in (".json", ".jsonl") or (suffix not in SUFFIXES and text.lstrip()[:1] in "[{"):
        return _json_records(path, text)
    return _table_records(path, _rows(path, text), names)


def _json_records(path: Path, text: str) -> Iterator[tuple[str, Record]]:
    values = list(_json_values(path, text))
    if len(values) == 1 and (items := _listed(values[0][1])) is not None:
        values = [(f"{path}, record {i}", item) for i, item in enumerate(items, start=1)]
    for place, value in values:
        require(isinstance(value, dict | list), f"{place}: expected an object or a list.")
        yield place, value if isinstance(value, dict) else _numbered(value)


def _json_values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    start, end, line = 0, 0, 1
    while (blank := _BLANK.match(text, end)) and blank.end() < len(text):
        start, line = blank.end(), line + text.count("\n", start, blank.end())
        try:
            value, end = _JSON.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            place = f"{path}, line {getattr(error, 'lineno', line)}"
            raise UserError(f"{place}: not valid JSON ({getattr(error, 'msg', error)}).") from None
        yield f"{path}, line {line}", value


def _listed(value: Any) -> list[Any] | None:
    """Returns the records of a file that is one list of them, or an object around such a list."""
    if isinstance(value, list):
        return value if not value or isinstance(value[0], dict | list) else None
    lists = [_listed(item) for item in value.values()] if isinstance(value, dict) else []
    lists = [items for items in lists if items]
    return lists[0] if len(lists) == 1 else None


def _table_records(
    path: Path, rows: list[tuple[int, list[str]]], names: Collection[str]
) -> Iterator[tuple[str, Record]]:
    rows = [(line, row) for line, row in rows if any(cell.strip() for cell in row)]
    if not rows:
        return
    named = (
        i for i, (_, row) in enumerate(rows[:5]) if sum(plain_name(c) in names for c in row) > 1
    )
    first = next((i for i in named if all(_filled(row) < 2 for _, row in rows[:i])), 0)
    if first:
        log.info(f"{path}: passed over {first} line(s) above the header.")
    header = rows[first][1]
    if first or _is_header(header, [row for _, row in rows[1:_SNIFFED_ROWS]], names):
        if not any(plain_name(cell) in names for cell in header):
            log.info(f"{path}: the first row, {', '.join(header)}, is taken as a header.")
        header, rows = [cell.strip() for cell in header], rows[first + 1 :]
        repeated = [name for name in header if name and header.count(name) > 1]
        require(not repeated, f"{path} has two columns named {''.join(repeated[:1])!r}.")
    else:
        log.info(f"{path} seems to have no header, so its first row is a pair too.")
        header = list(_numbered(header))
    while len(header) > 2 and not header[-1]:
        header.pop()
    for line, row in rows:
        require(
            not any(row[len(header) :]),
            f"{path}, line {line}: {len(row)} cells under {len(header)} columns. "
            "Put quotes around a cell that holds the delimiter.",
        )
        yield f"{path}, line {line}", dict(zip(header, row + [""] * len(header), strict=False))


def _is_header(row: list[str], others: list[list[str]], names: Collection[str]) -> bool:
    """Besides known names, single words above rows of longer text make a header."""

    def labels(cells: list[str]) -> bool:
        return all(_LABEL.fullmatch(cell.strip()) for cell in cells)

    known = sum(plain_name(cell) in names for cell in row)
    return (
        known > 1 or (known > 0 and len(row) > 2) or (labels(row) and not all(map(labels, others)))
    )


def _rows(path: Path, text: str) -> list[tuple[int, list[str]]]:
    csv.field_size_limit(LONGEST_LINE)
    is_tabbed = suffix_of(path) == ".tsv" and "\t" in text
    delimiter = "\t" if is_tabbed else max(",;\t", key=lambda d: _fit(text, d))
    first = text.lstrip().partition("\n")[0]
    spaced = 0 < first.count(f"{delimiter} ") == first.count(delimiter)
    # Spreadsheets quote the cells of a TSV file, and most programs do not.
    quotings: list[Any] = [csv.QUOTE_MINIMAL, *[csv.QUOTE_NONE] * (delimiter == "\t")]
    for quoting in quotings:
        reader = csv.reader(
            io.StringIO(text),
            delimiter=delimiter,
            quoting=quoting,
            skipinitialspace=spaced,
            strict=True,
        )
        try:
            return [(reader.line_num, row) for row in reader]
        except csv.Error as error:
            failure = f"{path}, line {reader.line_num}: {error}. Check the quotes."
    raise UserError(failure)


def _fit(text: str, delimiter: str) -> int:
    """Returns how many of the first rows a delimiter cuts as it cuts the first that it cuts."""
    reader = csv.reader(io.StringIO(text[: 1 << 16]), delimiter=delimiter)
    sizes = [len(row) for _, row in zip(range(_SNIFFED_ROWS), reader, strict=False) if len(row) > 1]
    return sizes.count(sizes[0]) if sizes else 0


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _numbered(cells: list[Any]) -> Record:
    return {str(i): cell for i, cell in enumerate(cells, start=1)}
