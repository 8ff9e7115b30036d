"""Finds the header among the rows of a table, and names the cells below it."""

import collections
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from longloom.common.base.cells import Recognizer, Record, Row, numbered
from longloom.common.base.errors import UserError, require

SAMPLED_ROWS = 50
MOST_COLUMNS = 1 << 14
_TITLE_ROWS = 20
_WORD = r"[^\W\d][\w-]{0,23}"
_ONE_WORD = re.compile(_WORD)
_FEW_WORDS = re.compile(rf"{_WORD}( \(?[\w-]{{1,24}}\)?){{0,3}}:?")


def named_header(rows: Sequence[Row], knows: Recognizer) -> Row | None:
    return next((row for row in rows[:_TITLE_ROWS] if knows(row.filled) == 1), None)


def find_header(path: Path, rows: list[Row], knows: Recognizer, line: int | None) -> Row | None:
    """Returns the row on `line`, or the first with known names, or one that looks like names."""
    if line is not None:
        header = next((row for row in rows if row.line == line), None)
        require(header or not line, f"{path}: --header_row {line} names no row that has cells.")
        return header
    header = named_header(rows, knows)
    if header:
        wide = [row for row in rows[: rows.index(header)] if len(row.filled) > 1]
        if len(wide) > 8 or any(row.filled[0].endswith(("?", "\uff1f")) for row in wide):
            raise _unsure(path, header)
        return header
    first, *others = _below_titles(rows)[:SAMPLED_ROWS]
    if len(first.filled) > 2 and knows(first.filled):
        return first
    if not _all_match(_FEW_WORDS, first):
        dated = re.search(r"\d{4}", " ".join(first.cells))
        if dated and others and _stands_out(_FEW_WORDS, others[0], others[1:]):
            raise _unsure(path, others[0])
        return None
    words = [re.split(r"[\s_-]", cell) for cell in first.filled]
    if any(knows([cell[end] for cell in words]) == 1 for end in (0, -1)):
        return first
    if _stands_out(_ONE_WORD, first, others):
        return first
    if _all_match(_ONE_WORD, first) or _stands_out(_FEW_WORDS, first, others):
        raise _unsure(path, first)
    return None


def name_cells(path: Path, rows: list[Row], header: Row | None) -> Iterator[tuple[str, Record]]:
    """Yields the records below the header. A column without a name goes by its number."""
    top = header or _below_titles(rows)[0]
    require(
        len(top.cells) <= MOST_COLUMNS,
        f"{path}, line {top.line}: more than {MOST_COLUMNS:,} columns, the limit.",
    )
    names = dict(enumerate(numbered(top.cells)))
    used = set(range(min(2, len(top.cells))))
    if header:
        rows = [row for row in rows if row.line > top.line and row.cells != top.cells]
        given = {i: cell.strip() for i, cell in enumerate(top.cells) if cell.strip()}
        names = {i: given.get(i, name) for i, name in names.items() if i <= max(1, *given)}
        used = set(given)
    used.update(i for row in rows for i, cell in enumerate(row.cells) if cell.strip())
    names = {i: name for i, name in names.items() if i in used}
    for name, count in collections.Counter(names.values()).items():
        require(count == 1, f"{path}, line {top.line}: two columns are named {name!r}. Rename one.")
    width = max(names) + 1
    for line, cells in rows:
        require(
            not "".join(cells[width:]).strip(),
            f"{path}, line {line}: {len(cells)} cells under {width} columns. Put quotes around a "
            "cell that holds the delimiter, or name every column. See --delimiter, --header_row.",
        )
        cells = cells + [""] * (width - len(cells))
        yield f"{path}, line {line}", {name: cells[i] for i, name in names.items()}


def _below_titles(rows: list[Row]) -> list[Row]:
    """A title fills one cell, above rows that fill more."""
    first = next((i for i, row in enumerate(rows[:_TITLE_ROWS]) if len(row.filled) > 1), 0)
    return rows[first:]


def _all_match(pattern: re.Pattern[str], row: Row) -> bool:
    return all(map(pattern.fullmatch, row.filled))


def _stands_out(pattern: re.Pattern[str], row: Row, others: Sequence[Row]) -> bool:
    alike = sum(_all_match(pattern, other) for other in others)
    return _all_match(pattern, row) and alike < len(others) / 2


def _unsure(path: Path, row: Row) -> UserError:
    return UserError(
        f"{path}, line {row.line}: cannot tell whether {row.filled[:8]} is the header. "
        f"Give --header_row {row.line} if it is, or --header_row 0 if there is none."
    )
