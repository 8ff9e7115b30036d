import dataclasses

import pytest

from longloom.common.base.bindings import read_bindings
from longloom.common.base.errors import UserError
from longloom.common.base.flags import Flag, parse_flags
from longloom.common.base.settings import flatten, override


@dataclasses.dataclass(frozen=True)
class Inner:
    width: int = 1
    shape: tuple[int, ...] = (1,)
    rate: float | None = None


@dataclasses.dataclass(frozen=True)
class Outer:
    model: Inner = Inner()


def test_overrides_are_converted_to_the_fields_types():
    changed = override(Outer(), {"model.width": 1e3, "model.shape": [2, 3], "model.rate": 1})
    assert flatten(changed) == {"model.width": 1000, "model.shape": (2, 3), "model.rate": 1.0}
    assert type(changed.model.width) is int


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model.widht": 1}, "Did you mean model.width"),
        ({"model.width": 1.5}, "type int"),
        ({"model.width": True}, "type int"),
        ({"model.rate": float("nan")}, "model.rate"),
    ],
)
def test_wrong_settings_are_named(change, message):
    with pytest.raises(UserError, match=message):
        override(Outer(), change)


def test_gin_has_macros_references_and_includes_but_imports_nothing(tmp_path):
    (tmp_path / "base.gin").write_text("import no.such.module\nsize = 1\nA.b = [%size, @x.y.Z]\n")
    (tmp_path / "top.gin").write_text("include 'base.gin'\npackage.A.c = 'text'\n")
    bindings = read_bindings([tmp_path / "top.gin"], ["size=2"])
    assert {name: b.value for name, b in bindings.items()} == {"A.b": (2, "Z"), "A.c": "text"}
    assert bindings["A.c"].place.endswith("top.gin, line 2")


@pytest.mark.parametrize("text", ["A.b=word", "A.b=[1", "A.b", "A.b=%nowhere", "x=%x", "A.b='x"])
def test_malformed_gin_is_a_user_error(text):
    with pytest.raises(UserError, match="--gin_param"):
        read_bindings([], [text])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--stpes=1"], "Did you mean --steps"),
        (["--steps=many"], "--steps"),
        (["--steps=1", "stray"], "stray"),
        ([], "--steps is required"),
    ],
)
def test_wrong_flags_are_named(arguments, message):
    with pytest.raises(UserError, match=message):
        parse_flags([Flag("steps", int, "Steps.", required=True)], arguments)
