"""Reads the rows of an .xlsx file as text."""

import datetime
import io
import warnings
import zipfile
from pathlib import Path
from typing import Any

from longloom.common.base.errors import UserError, require
from longloom.common.base.logs import log
from longloom.common.base.text import LARGEST_WHOLE_FILE, TextReader

SUFFIX = ".xlsx"


def read_rows(path: Path) -> list[tuple[int, list[str]]]:
    """Returns the numbered rows of the first visible sheet that has any."""
    import openpyxl  # It takes a while, and most runs never need it.

    content = io.BytesIO(TextReader("bytes").whole(path))
    try:
        size = sum(entry.file_size for entry in zipfile.ZipFile(content).infolist())
        require(size <= LARGEST_WHOLE_FILE, f"{path} unpacks to {size >> 20:,} MiB. Split it.")
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
            sheets = {x.title: _rows(x) for x in book.worksheets if x.sheet_state == "visible"}
    except UserError:
        raise
    except Exception as error:  # Those of zip, XML and openpyxl share no base.
        raise UserError(f"{path} is no sound .xlsx file ({error}). Save it as one.") from None
    filled = [title for title, rows in sheets.items() if rows]
    if len(filled) > 1:
        log.warning(f"{path}: only the sheet {filled[0]} is read, not {', '.join(filled[1:])}.")
    return sheets[filled[0]] if filled else []


def _rows(sheet: Any) -> list[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # Some programs write wrong ones, which would hide cells.
    numbered = enumerate(sheet.iter_rows(), start=1)
    rows = [(n, texts) for n, cells in numbered if any(texts := [_text(cell) for cell in cells])]
    used = sorted({i for _, row in rows for i, text in enumerate(row) if text})
    return [(n, [row[i] if i < len(row) else "" for i in used]) for n, row in rows]


def _text(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float():
            return f"{100 * value:.15g}%" if "%" in cell.number_format else f"{value:.15g}"
        case datetime.datetime():
            return str(value).removesuffix(" 00:00:00")
    return str(value).replace("_x000D_", "").replace("\r\n", "\n")
