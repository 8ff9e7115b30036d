"""Checks, fills in and compares configs: frozen dataclasses whose fields have dotted names."""

import dataclasses
import math
import types
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

from longloom.common.base.errors import UserError, require, suggestion

Config = TypeVar("Config")
Settings = Mapping[str, Any]
"""Values by their dotted names."""


def require_at_least(least: float, section: str, config: object, *names: str) -> None:
    """Checks the named fields of a config. A field that is None passes."""
    for name in names:
        value = getattr(config, name)
        require(
            value is None or value >= least, f"{section}.{name}={value} must be at least {least}."
        )


def require_fraction(section: str, config: object, *names: str) -> None:
    for name in names:
        value = getattr(config, name)
        require(0 <= value < 1, f"{section}.{name}={value} must be at least 0 and below 1.")


def flatten(config: Any) -> dict[str, Any]:
    """Returns every setting by its dotted name, such as `model.width`."""
    flat: dict[str, Any] = {}
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if dataclasses.is_dataclass(value):
            flat |= {f"{field.name}.{name}": item for name, item in flatten(value).items()}
        else:
            flat[field.name] = value
    return flat


def section(found: Settings, *prefixes: str) -> dict[str, Any]:
    return {name: value for name, value in found.items() if name.startswith(prefixes)}


def override(config: Config, changes: Settings) -> Config:
    """Returns the config with the named settings changed, all at once and type-checked."""
    known = flatten(config)
    for name in changes:
        if name not in known:
            hint = suggestion(name, known) or "--dry_run lists the settings."
            raise UserError(f"{name} is not a setting. {hint}")
    return _replace(config, changes, prefix="")


def _replace(config: Any, changes: Settings, prefix: str) -> Any:
    fields = {}
    for field, kind in typing.get_type_hints(type(config)).items():
        name = prefix + field
        if dataclasses.is_dataclass(kind):
            fields[field] = _replace(getattr(config, field), changes, f"{name}.")
        elif name in changes:
            try:
                fields[field] = _convert(changes[name], kind)
            except TypeError:
                wanted = kind.__name__ if isinstance(kind, type) else kind
                raise UserError(f"{name}={changes[name]!r} must be of type {wanted}.") from None
    return dataclasses.replace(config, **fields)


def _convert(value: Any, kind: Any) -> Any:
    arguments = typing.get_args(kind)
    if typing.get_origin(kind) is types.UnionType:  # Always `T | None`.
        return None if value is None else _convert(value, arguments[0])
    if typing.get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(item, arguments[0]) for item in items)
    if kind in (int, float):
        if type(value) in (int, float) and math.isfinite(value) and kind(value) == value:
            return kind(value)
    elif isinstance(value, kind):
        return value
    raise TypeError
