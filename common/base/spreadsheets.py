"""Reads the rows of an .xlsx file as text."""

import io
import itertools
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from longloom.common.base.cells import Recognizer, Row, value_text
from longloom.common.base.errors import UserError, require, require_choice
from longloom.common.base.headers import named_header
from longloom.common.base.logs import log
from longloom.common.base.text import LARGEST_WHOLE_FILE, TextReader

_MOST_ROWS = 1 << 20  # Excel's own limit.
_ESCAPED_CONTROL = re.compile("_x(00[01][0-9A-F])_")
_PADDED_FORMAT = re.compile(r"0[0 \\-]*0")


def read_rows(path: Path, sheet: str | None, knows: Recognizer) -> tuple[str, list[Row]]:
    """Returns the name and the rows of a sheet: by default, the first with known names or cells."""
    import openpyxl  # It takes a while, and most runs never need it.

    content = io.BytesIO(TextReader("bytes").whole(path))
    try:
        size = sum(entry.file_size for entry in zipfile.ZipFile(content).infolist())
        require(size <= LARGEST_WHOLE_FILE, f"{path} unpacks to {size >> 20:,} MiB. Split it.")
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
            chosen = [x for x in book.worksheets if x.sheet_state == "visible"]
            if sheet is not None:
                require_choice(f"{path}, --sheet", sheet, book.sheetnames)
                chosen = [book[sheet]]
            sheets = {x.title: _rows(x) for x in chosen}
    except UserError:
        raise
    except Exception as error:  # Those of zip, XML and openpyxl share no base.
        raise UserError(f"{path} is no sound .xlsx file ({error}). Save it as one.") from None
    filled = [title for title, rows in sheets.items() if rows]
    first, *others = sorted(filled, key=lambda x: not named_header(sheets[x], knows)) or [""]
    if others:
        log.warning(
            f"{path}: only the sheet {first} is read, not {', '.join(others)}. See --sheet."
        )
    return first, sheets.get(first, [])


def _rows(sheet: Any) -> list[Row]:
    sheet.reset_dimensions()  # Some programs write wrong ones, which would hide cells.
    unread, filled = sheet.iter_rows(), {}
    for line, cells in enumerate(itertools.islice(unread, _MOST_ROWS), start=1):
        texts = {i: _text(cell) for i, cell in enumerate(cells) if cell.value is not None}
        if any(texts.values()):
            filled[line] = texts
    if next(unread, None) is not None:
        raise ValueError(f"it has more than {_MOST_ROWS:,} rows")
    used = sorted({i for texts in filled.values() for i, text in texts.items() if text})
    return [Row(line, [texts.get(i, "") for i in used]) for line, texts in filled.items()]


def _text(cell: Any) -> str:
    value = cell.value
    if cell.data_type == "e":  # An error, such as #N/A.
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, cell.number_format)
    text = _ESCAPED_CONTROL.sub(lambda found: chr(int(found[1], 16)), value_text(value))
    return re.sub("\r+\n|\r", "\n", text)


def _number(value: float, number_format: str) -> str:
    if "%" in number_format:
        return f"{100 * value:.15g}%"
    text, width = f"{value:.15g}", number_format.count("0")
    if _PADDED_FORMAT.fullmatch(number_format) and text.isdecimal() and len(text) <= width:
        return number_format.replace("\\", "").replace("0", "{}").format(*text.zfill(width))
    return text
