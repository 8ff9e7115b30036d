"""The one reader of tables: CSV, TSV, JSON, JSON Lines, XLSX and Parquet, as named records."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from longloom.common.base import delimited, headers, spreadsheets
from longloom.common.base.cells import Recognizer, Record, Row, numbered
from longloom.common.base.errors import UserError, first_few, require
from longloom.common.base.flags import Flag, Flags
from longloom.common.base.json_values import AS_TYPED, parse_lines, parse_values
from longloom.common.base.text import TextReader, open_decompressed

SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet")
UNREAD_SUFFIXES = (".xls", ".ods")
DIALECT_FLAGS = [
    Flag("delimiter", str, "What parts a table's cells: a character, or `tab`. Default: found."),
    Flag("header_row", int, "The line of a table's header, or 0 for none. Default: found."),
    Flag("quotes", bool, "Quotes enclose cells; with --noquotes they are text. Default: found."),
    Flag("sheet", str, "The sheet of an .xlsx file. Default: found."),
]
_SHOWN_CHARACTERS = 80

Records = Iterator[tuple[str, Record]]
"""Each record comes with its place, for messages."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dialect:
    """How a file was saved. What is None is worked out from the file."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    header_row: int | None = None
    quotes: bool | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.delimiter in ("tab", "\\t"):
            object.__setattr__(self, "delimiter", "\t")
        require(
            self.delimiter is None or (len(self.delimiter) == 1 and self.delimiter not in '"\r\n'),
            f"--delimiter {self.delimiter!r} must be one character, or `tab`.",
        )

    @classmethod
    def from_flags(cls, flags: Flags) -> Self:
        return cls(**{x.name: flags.get(x.name, x.default) for x in dataclasses.fields(cls)})


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


class Table:
    """The records of a file. Its reader says what it `took` of each, and then has it `report`."""

    def __init__(self, path: Path, dialect: Dialect, knows: Recognizer):
        self._path, self._dialect, self._knows = path, dialect, knows
        self._how: list[str] = []
        self._fields: dict[str, bool] = {}
        """Whether each was used."""
        self._first: Sequence[str] = ()
        self.has_rows = False
        """Whether the file is rows of cells, which hold nothing but text."""

    def __iter__(self) -> Records:
        for place, record in self._records():
            if not record.keys() <= self._fields.keys():
                self._fields.update({name: False for name in record if name not in self._fields})
            yield place, record

    def took(self, fields: Sequence[str], texts: Sequence[str]) -> None:
        for name in fields:
            if name in self._fields:
                self._fields[name] = True
        self._first = self._first or texts

    def report(self, notices: dict[str, str]) -> None:
        """Adds one notice of what was taken, unless another file was read in the same way."""
        used = [name for name, is_used in self._fields.items() if is_used]
        left = [name for name, is_used in self._fields.items() if not is_used]
        how = "; ".join([*self._how, f"fields used: {used}", f"fields left: {left or 'none'}"])
        first = " -> ".join(map(_excerpt, self._first))
        if used:
            notices.setdefault(how, f"{self._path}: {how}; first record: {first}")

    def _records(self) -> Records:
        path, dialect, suffix = self._path, self._dialect, suffix_of(self._path)
        require(suffix not in UNREAD_SUFFIXES, f"Save {path} as .xlsx or .csv.")
        if suffix == ".parquet":
            self._how.append("Parquet")
            return _parquet_records(path)
        if suffix == ".xlsx":
            sheet, rows = spreadsheets.read_rows(path, dialect.sheet, self._knows)
            self._how.append(f"sheet {sheet!r}")
            return self._row_records(rows)
        if suffix == ".jsonl":
            return self._json_records(_json_lines(path, TextReader(dialect.encoding)))
        text = TextReader(dialect.encoding).text(path)
        if suffix == ".json" or (suffix not in SUFFIXES and text.lstrip().startswith(("[", "{"))):
            return self._json_records(parse_values(text, path, decoder=AS_TYPED))
        how, rows = delimited.read_rows(path, text, self._knows, dialect.delimiter, dialect.quotes)
        self._how.append(how)
        return self._row_records(rows)

    def _row_records(self, rows: list[Row]) -> Records:
        self.has_rows = True
        if not rows:
            return
        header = headers.find_header(self._path, rows, self._knows, self._dialect.header_row)
        self._how.append(f"header on line {header.line}" if header else "no header")
        if header:
            above = [_excerpt(" ".join(row.filled)) for row in rows if row.line < header.line]
            copies = [f"line {x.line}" for x in rows[len(above) + 1 :] if x.cells == header.cells]
            if above or copies:
                self._how.append(f"passed over as titles or headers: {first_few(above + copies)}")
        yield from headers.name_cells(self._path, rows, header)

    def _json_records(self, values: Iterator[tuple[str, Any]]) -> Records:
        self._how.append("JSON")
        start = list(itertools.islice(values, 2))
        items = self._unwrapped(start[0][1]) if len(start) == 1 else None
        if items is not None:
            start = [(f"{self._path}, record {i}", x) for i, x in enumerate(items, start=1)]
        names = None
        for number, (place, value) in enumerate(itertools.chain(start, values)):
            require(isinstance(value, dict | list), f"{place}: expected an object or a list.")
            if isinstance(value, dict):
                yield place, value
            elif number == 0 and self._is_header(value):
                names = value
            elif names:
                require(len(value) == len(set(names)), f"{place}: expected one each of {names}.")
                yield place, dict(zip(names, value, strict=False))
            else:
                yield place, numbered(value)

    def _is_header(self, items: list[Any]) -> bool:
        if self._dialect.header_row == 0 or not all(isinstance(item, str) for item in items):
            return False
        return self._dialect.header_row == 1 or self._knows(items) == 1

    def _unwrapped(self, value: Any) -> list[Any] | None:
        """Returns the records of a file that is one value, unless that is itself the record."""
        if not isinstance(value, dict):
            return value if value == [] or _is_records(value) else None
        if isinstance(value.get("columns"), list) and _is_records(value.get("data")):  # pandas'
            return [_named(self._path, value["columns"], row) for row in value["data"]]
        groups = list(value.values())
        if groups and all(isinstance(x, dict) and x.keys() == groups[0].keys() for x in groups):
            if self._knows(list(groups[0])) == 1 or self._knows(list(value)) < 1:
                return groups
            if all(map(str.isdecimal, groups[0])):
                return [{name: value[name][key] for name in value} for key in groups[0]]
        lists = [name for name in value if _is_records(value[name])]
        if not lists and groups and all(isinstance(x, list) for x in groups):
            sizes = set(map(len, groups))
            require(len(sizes) == 1, f"{self._path}: the lists {list(value)} differ in length.")
            return [_named(self._path, list(value), list(row)) for row in zip(*groups, strict=True)]
        if len(lists) != 1 or self._knows(list(value)) == 1:
            return None
        self._how.append(f"the list {lists[0]!r} among {list(value)}")
        return value[lists[0]]


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict | list)


def _named(path: Path, names: list[Any], row: Any) -> Any:
    if not isinstance(row, list):
        return row
    record = dict(zip(map(str, names), row, strict=False))
    require(len(record) == len(row) == len(names), f"{path}: each row needs one each of {names}.")
    return record


def _json_lines(path: Path, reader: TextReader) -> Iterator[tuple[str, Any]]:
    """Reads a line at a time, unless the first value goes on past its line."""
    lines = reader.lines(path)
    start = []
    for line in lines:
        start.append(line)
        if line.strip():
            break
    if start and start[-1].rstrip().endswith((b"{", b"[", b",")):
        return parse_values(reader.text(path), path, decoder=AS_TYPED)
    return parse_lines(itertools.chain(start, lines), path, AS_TYPED)


def _parquet_records(path: Path) -> Records:
    import pyarrow.parquet  # It takes a while, and most runs never need it.

    with open_decompressed(path) as file:
        try:
            table = pyarrow.parquet.ParquetFile(file)
            names = table.schema_arrow.names
            require(len(set(names)) == len(names), f"{path} has two columns of one name: {names}.")
            batches = table.iter_batches(batch_size=64, use_threads=False)
            records = itertools.chain.from_iterable(batch.to_pylist() for batch in batches)
            for number, record in enumerate(records, start=1):
                yield f"{path}, record {number}", record
        except UserError:
            raise
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError, KeyError) as error:
            raise UserError(f"{path} is no sound Parquet file ({error}). Write it again.") from None


def _excerpt(text: str) -> str:
    return repr(text[:_SHOWN_CHARACTERS]) + ("..." if len(text) > _SHOWN_CHARACTERS else "")
