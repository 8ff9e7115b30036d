"""Cuts CSV and TSV into rows, and works out the delimiter and the quoting where it can."""

import collections
import contextlib
import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from longloom.common.base.cells import Recognizer, Row
from longloom.common.base.errors import UserError, require
from longloom.common.base.headers import SAMPLED_ROWS, named_header
from longloom.common.base.logs import log
from longloom.common.base.text import BLOCK_BYTES, LONGEST_LINE, split_lines

_DELIMITERS = ",;\t|"
_EXCEL_HINT = re.compile(r'"?sep=([^"\n])"?\n')


def read_rows(
    path: Path, text: str, knows: Recognizer, delimiter: str | None, quotes: bool | None
) -> tuple[str, list[Row]]:
    """Returns the dialect in words, and the rows that are not blank."""
    csv.field_size_limit(LONGEST_LINE)
    hint = _EXCEL_HINT.match(text)
    if hint:
        delimiter, text = delimiter or hint[1], text[hint.end() - 1 :]
    delimiter = delimiter or _find_delimiter(path, text, knows)
    sample = _sample(text, delimiter)
    top = named_header(sample, knows) or next((x for x in sample if len(x.filled) > 1), Row(0, []))
    spaced = len(top.cells) > 1 and all(cell.startswith(" ") for cell in top.cells[1:])
    options = {"delimiter": delimiter, "skipinitialspace": spaced and delimiter != " "}
    if quotes is None and delimiter == "\t" and '"' in text:
        quotes = _tsv_has_quoting(path, text, options)
    if quotes is False:
        rows = _rows(path, text, quoting=csv.QUOTE_NONE, **options)
        return f"delimiter {delimiter!r}, quotes are text", list(rows)
    return f"delimiter {delimiter!r}", list(_rows(path, text, strict=True, **options))


def _rows(path: object, text: str, **options: Any) -> Iterator[Row]:
    blocks = (text[start : start + BLOCK_BYTES] for start in range(0, len(text), BLOCK_BYTES))
    lines = itertools.chain.from_iterable(split_lines(blocks, "\n", str(path)))
    reader, line = csv.reader(lines, **options), 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        fault = str(error)
        if "field limit" in fault:
            fault = f"a cell of more than {LONGEST_LINE >> 20} MiB, the limit"
        raise UserError(
            f"{path}, line {line}: {fault}. Check the quotes, or give --noquotes if they are text."
        ) from None


def _sample(text: str, delimiter: str) -> list[Row]:
    rows: list[Row] = []
    with contextlib.suppress(UserError):  # It is reported when the whole file is read.
        rows += itertools.islice(_rows("", text[:BLOCK_BYTES], delimiter=delimiter), SAMPLED_ROWS)
    return rows


def _find_delimiter(path: Path, text: str, knows: Recognizer) -> str:
    """Goes by known names in a header, else by the suffix, else by which one cuts rows alike."""
    samples = {delimiter: _sample(text, delimiter) for delimiter in _DELIMITERS}
    headers = {delimiter: named_header(rows, knows) for delimiter, rows in samples.items()}
    widths = {delimiter: len(row.cells) for delimiter, row in headers.items() if row}
    is_tsv = ".tsv" in path.name.lower()
    if widths and (max(widths.values()) > 1 or not is_tsv):
        return max(widths, key=widths.__getitem__)
    if is_tsv and (widths or "\t" in text):
        return "\t"
    fits = {delimiter: _fit(rows) for delimiter, rows in samples.items()}
    most = max(count for count, _ in fits.values())
    if not most:
        return ","
    rivals = [d for d, (count, share) in fits.items() if count >= most / 2 and share > 0.9]
    rivals = rivals or [d for d, (count, _) in fits.items() if count == most]
    smooth = [d for d in rivals if not _is_rough(samples[d])]
    chosen = smooth or rivals
    # Under a first line that it does not cut, a delimiter may be the punctuation of one column.
    is_prose = not smooth and len(samples[chosen[0]][0].cells) == 1
    require(
        len(chosen) == 1 and not is_prose,
        f"{path}, line 1: cannot tell whether {' or '.join(map(repr, chosen))} parts the cells. "
        "Give --delimiter.",
    )
    return chosen[0]


def _fit(rows: list[Row]) -> tuple[int, float]:
    """Counts the rows that are cut alike, and their share of those from the first cut one on."""
    widths = list(itertools.dropwhile(lambda width: width < 2, (len(row.cells) for row in rows)))
    count = max(collections.Counter(width for width in widths if width > 1).values(), default=0)
    return count, count / max(1, len(widths))


def _is_rough(rows: list[Row]) -> bool:
    """Cutting prose at its punctuation leaves cells that start with a space or lack a quote."""
    cut = [row.cells for row in rows if len(row.cells) > 1]
    rough = sum(cells[1].startswith(" ") or any(x.count('"') % 2 for x in cells) for cells in cut)
    return rough > len(cut) / 2


def _tsv_has_quoting(path: Path, text: str, options: dict[str, Any]) -> bool:
    """Spreadsheets quote the cells of a TSV file, and most programs do not."""
    try:
        quoted = list(_rows(path, text, strict=True, **options))
    except UserError:
        return False
    plain = list(_rows(path, text, quoting=csv.QUOTE_NONE, **options))
    if quoted == plain or _fit(plain)[1] < 1:
        return True
    joined = [row.line for row in quoted if "\t" in "".join(row.cells)]
    if joined and _fit(plain)[0] > _fit(quoted)[0]:
        log.warning(
            f"{path}, line {joined[0]}: every line is a whole row, so quotes are read as text. "
            "If they enclose cells that hold tabs, give --quotes."
        )
        return False
    if joined or len(plain) != len(quoted):
        return True
    cells = [(row.line, cell) for row in plain[1:] for cell in row.cells]
    bare = [cell for _, cell in cells if not cell.startswith('"')]
    if any('"' in cell for cell in bare):  # A program that quotes would have quoted this one.
        return False
    needless = [line for line, cell in cells if re.fullmatch('"[^",;]+"', cell)]
    if needless and any(re.search(r"\w \w", cell) for cell in bare):
        raise UserError(
            f"{path}, line {needless[0]}: the quotes may enclose a cell or belong to its text. "
            "Give --quotes or --noquotes."
        )
    return True
