"""Parses JSON and JSON Lines, within a limit on nesting."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from longloom.common.base.errors import UserError, require

DEEPEST = 100
AS_TYPED = json.JSONDecoder(parse_int=str, parse_float=str)
"""Leaves numbers as text, so that 12.50 keeps its zero."""
_PLAIN = json.JSONDecoder()
_NOT_BLANK = re.compile(r"[^\s\ufeff]")


def parse_values(
    text: str, source: object, line: int = 1, decoder: json.JSONDecoder = _PLAIN
) -> Iterator[tuple[str, Any]]:
    """Yields each value with its place. `line` is the one on which the text starts."""
    first_line, start, end = line, 0, 0
    while found := _NOT_BLANK.search(text, end):
        line += text.count("\n", start, found.start())
        start, place = found.start(), f"{source}, line {line}"
        try:
            value, end = decoder.raw_decode(text, start)
            if text.count("[", start, end) + text.count("{", start, end) > DEEPEST:
                _check_depth(value)
        except RecursionError:
            raise UserError(f"{place}: JSON nested more than {DEEPEST} deep, the limit.") from None
        except json.JSONDecodeError as error:
            place = f"{source}, line {first_line + error.lineno - 1}"
            raise UserError(f"{place}: not valid JSON ({error.msg}).") from None
        except ValueError:
            raise UserError(f"{place}: a number has too many digits.") from None
        yield place, value


def parse_json(text: str, source: object) -> Any:
    values = [value for _, value in parse_values(text, source)]
    require(len(values) == 1, f"{source} is not valid JSON: it must hold one value.")
    return values[0]


def parse_lines(
    lines: Iterable[bytes], source: object, decoder: json.JSONDecoder = _PLAIN
) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(lines, start=1):
        yield from parse_values(line.decode(errors="surrogateescape"), source, number, decoder)


def json_records(
    lines: Iterable[bytes], source: object, field: str, kind: type
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields the place and the object of each line of JSON Lines, once it has the given field."""
    for place, record in parse_lines(lines, source):
        require(
            isinstance(record, dict) and isinstance(record.get(field), kind),
            f"{place}: expected an object whose {field!r} is a {kind.__name__}.",
        )
        yield place, record


def _check_depth(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(DEEPEST):
        groups = [x.values() if isinstance(x, dict) else x for x in level]
        level = [x for group in groups for x in group if isinstance(x, dict | list)]
        if not level:
            return
    raise RecursionError
