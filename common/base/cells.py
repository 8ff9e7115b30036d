"""What a table is made of: rows of cells, and records whose fields hold text."""

import datetime
import functools
import json
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from longloom.common.base.errors import UserError
from longloom.common.base.text import LONGEST_LINE

Record = dict[str, Any]
Recognizer = Callable[[Sequence[str]], float]
"""Returns the share of a reader's wanted fields that some names hold. At 1, they are a header."""


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]


@functools.lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """Names are the same whatever their letter case, spacing and Unicode form."""
    return re.sub(r"[\s_:\u200b\ufeff-]+", "", unicodedata.normalize("NFKC", name)).casefold()


def find_field(record: Record, name: str, place: str, *, exact: bool = False) -> str | None:
    """Returns the record's own spelling of a name. With `exact`, that very one beats its twins."""
    if exact and name in record:
        return name
    found = [field for field in record if plain_name(field) == plain_name(name)]
    if len(found) > 1:
        raise UserError(
            f"{place}: the fields {found[0]!r} and {found[1]!r} have the same name. Spell one out "
            "with --source_field or --target_field (for documents, --field), or rename one."
        )
    return found[0] if found else None


def cell_text(record: Record, field: str, place: str) -> str:
    """A missing field is empty, as are null and NaN."""
    value = record.get(field)
    if isinstance(value, (dict, list, tuple)):
        raise UserError(f"{place}: {field} must be text, not a list or an object.")
    try:
        text = value_text(value)
    except UnicodeDecodeError:
        raise UserError(f"{place}: {field} holds binary data, not text.") from None
    if len(text) > LONGEST_LINE:
        raise UserError(f"{place}: {field} has more than {LONGEST_LINE >> 20} MiB, the limit.")
    return text


def value_text(value: Any) -> str:
    match value:
        case str():
            return value
        case None:
            return ""
        case bool():
            return json.dumps(value)
        case float():
            return "" if math.isnan(value) else f"{value:.15g}"
        case bytes():
            return value.decode()
        case datetime.datetime():
            return str(value).removesuffix(" 00:00:00")
    return str(value)


def numbered(cells: Sequence[Any]) -> Record:
    return {str(i): cell for i, cell in enumerate(cells, start=1)}
