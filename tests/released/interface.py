"""Describes the public interface in the form that a release's interface.json has."""

import dataclasses
import functools
import importlib
import inspect
import json
from pathlib import Path

RELEASE = Path(__file__).with_name("7165be8")


def stored(name):
    return json.loads((RELEASE / name).read_text())


def find(name):
    """Takes a name such as `tagger.load:load`, or `tagger.load:TrainedTagger.predict`."""
    module, _, attributes = name.partition(":")
    found = importlib.import_module(f"longloom.{module}")
    return functools.reduce(getattr, attributes.split("."), found)


def parameters(function):
    """Each is `name`, `name=default` or, if it goes by keyword only, the same after a star."""
    return [
        ("*" if x.kind == x.KEYWORD_ONLY else "")
        + x.name
        + ("" if x.default is x.empty else f"={x.default!r}")
        for x in inspect.signature(function).parameters.values()
    ]


def flags(tool, monkeypatch, name):
    found = []

    def capture(declared, _):
        found.extend(declared)
        raise SystemExit(0)

    monkeypatch.setattr("longloom.common.base.flags.parse_flags", capture)
    tool(name)
    return {
        x.name: f"{x.kind.__name__}={x.default!r}" + (", required" if x.required else "")
        for x in found
    }


def settings(family):
    """The defaults, which a run takes for the settings that are newer than it."""
    config = type(find(f"{family}.presets:preset")())()
    return {name: repr(value) for name, value in dotted(dataclasses.asdict(config)).items()}


def dotted(record, prefix=""):
    """Flattens nested objects. A list of objects stands for its first."""
    flat = {}
    for name, value in record.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = value[0]
        if isinstance(value, dict) and value:
            flat |= dotted(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat
