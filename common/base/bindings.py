"""Parses gin text into plain bindings. Nothing is registered with gin, and nothing is imported."""

import dataclasses
import tokenize
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gin import config_parser

from longloom.common.base.errors import UserError, require
from longloom.common.base.text import TextReader


class Binding(NamedTuple):
    """`@a.b.Name` arrives in `value` as the string "Name"."""

    value: Any
    place: str


@dataclasses.dataclass(frozen=True)
class _Macro:
    name: str


class _Delegate(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> str:
        return scoped_configurable_name.rpartition(".")[2]

    def macro(self, macro_name: str) -> _Macro:
        return _Macro(macro_name)


def read_bindings(files: Sequence[str | Path], parameters: Sequence[str]) -> dict[str, Binding]:
    """Returns bindings by `Class.argument`, with macros filled in. The last binding wins."""
    found = [item for file in files for item in _read_file(Path(file), including=())]
    for text in parameters:
        found += _parse(text, f"--gin_param {text!r}", None, including=())
    bindings = dict(found)
    macros = {name: binding for name, binding in bindings.items() if "." not in name}
    used: set[str] = set()

    def fill(value: Any, place: str, open_macros: tuple[str, ...]) -> Any:
        if isinstance(value, list | tuple):
            return tuple(fill(item, place, open_macros) for item in value)
        if not isinstance(value, _Macro):
            return value
        require(value.name in macros, f"{place}: the macro %{value.name} is not defined.")
        require(value.name not in open_macros, f"{place}: %{value.name} refers to itself.")
        used.add(value.name)
        return fill(macros[value.name].value, place, (*open_macros, value.name))

    filled = {name: Binding(fill(*bindings[name], ()), bindings[name].place) for name in bindings}
    # An unused macro stays, so that `width=64` typed for `model.width=64` does not pass unseen.
    return {name: binding for name, binding in filled.items() if name not in used}


def _read_file(path: Path, including: tuple[Path, ...]) -> Iterator[tuple[str, Binding]]:
    require(path.is_file(), f"The gin file {path} does not exist.")
    require(path.resolve() not in including, f"The gin file {path} includes itself.")
    yield from _parse(TextReader().text(path), str(path), path.parent, (*including, path.resolve()))


def _parse(
    text: str, source: str, folder: Path | None, including: tuple[Path, ...]
) -> Iterator[tuple[str, Binding]]:
    def place(line: int | None) -> str:
        return f"{source}, line {line}" if folder and line else source

    try:
        statements = list(config_parser.ConfigParser(text, _Delegate()))
    except (SyntaxError, tokenize.TokenError) as error:
        reason = str(error.args[0]).splitlines()[0].rstrip(".")
        raise UserError(
            f"{place(getattr(error, 'lineno', None))}: {reason}. "
            "Write NAME=VALUE, with quotes around a string."
        ) from None
    for statement in statements:
        if isinstance(statement, config_parser.IncludeStatement):
            beside = (folder or Path()) / statement.filename
            yield from _read_file(
                beside if beside.exists() else Path(statement.filename), including
            )
        elif isinstance(statement, config_parser.BindingStatement):
            name = statement.selector.rpartition(".")[2]
            name += f".{statement.arg_name}" if statement.arg_name else ""
            name = f"{statement.scope}/{name}" if statement.scope else name
            yield name, Binding(statement.value, place(statement.location.line_num))
