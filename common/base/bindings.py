"""Parses gin text into plain bindings. Nothing is registered with gin, and nothing is imported."""

import dataclasses
import tokenize
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gin import config_parser

from longloom.common.base.errors import UserError, require, suggestion
from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dialect:
    """Another system's binding names. `combined` and `idle` list arguments under their classes."""

    doc: str
    renamed: Mapping[str, str]
    combined: Mapping[str, str]
    """Those that the caller reads itself."""
    fixed: Mapping[str, tuple[Any, ...]]
    """Those for which any other value would be another model."""
    idle: Mapping[str, str]
    """Those without effect. An argument `*` stands for all."""

    def translate(self, bindings: Mapping[str, Binding], ours: Collection[str]) -> dict[str, Any]:
        """Returns the bindings that are our settings, under our names, and checks the others."""
        changes, unheeded = {}, []
        combined, idle = _full_names(self.combined), _full_names(self.idle)
        for name, (value, place) in bindings.items():
            if name in ours or name in self.renamed:
                changes[self.renamed.get(name, name)] = value
            elif name in self.fixed:
                require(value in self.fixed[name], f"{place}: {name}={value!r} is not supported.")
            elif name in idle or f"{name.partition('.')[0]}.*" in idle:
                unheeded.append(name)
            elif name not in combined:
                hint = suggestion(name, [*ours, *self.renamed, *combined, *self.fixed])
                raise UserError(
                    f"{place}: {name} is not a setting. {hint or '--dry_run lists the settings.'}"
                )
        if unheeded:
            log.info(f"Without effect here (see {self.doc}): {', '.join(unheeded)}.")
        return changes


def _full_names(arguments: Mapping[str, str]) -> set[str]:
    return {f"{kind}.{name}" for kind, names in arguments.items() for name in names.split()}


def read_bindings(
    files: Sequence[PathLike], parameters: Sequence[str], search: Sequence[Path] = ()
) -> dict[str, Binding]:
    """Returns bindings by `Class.argument`, with macros filled in, in the order last bound."""
    found = [item for file in files for item in _read_file(file, [Path(), *search], including=())]
    for text in parameters:
        found += _parse(text, f"--gin_param {text!r}", [Path(), *search], including=())
    bindings: dict[str, Binding] = {}
    for name, binding in found:
        bindings.pop(name, None)
        bindings[name] = binding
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


def _read_file(
    name: PathLike, search: Sequence[Path], including: tuple[Path, ...]
) -> Iterator[tuple[str, Binding]]:
    paths = [folder / name for folder in search if (folder / name).is_file()]
    require(paths, f"The gin file {name} does not exist.")
    path, text = paths[0], TextReader().text(paths[0])
    require(path.resolve() not in including, f"The gin file {path} includes itself.")
    yield from _parse(text, str(path), [*search, path.parent], (*including, path.resolve()))


def _parse(
    text: str, source: str, search: Sequence[Path], including: tuple[Path, ...]
) -> Iterator[tuple[str, Binding]]:
    def place(line: int | None) -> str:
        return f"{source}, line {line}" if including and line else source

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
            yield from _read_file(statement.filename, search, including)
        elif isinstance(statement, config_parser.BindingStatement):
            name = statement.selector.rpartition(".")[2]
            name += f".{statement.arg_name}" if statement.arg_name else ""
            name = f"{statement.scope}/{name}" if statement.scope else name
            yield name, Binding(statement.value, place(statement.location.line_num))
