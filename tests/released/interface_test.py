"""A program written against a release keeps working. Never edit a release's folder."""

import pytest

from tests.released import interface
from tests.released.interface import find

RELEASED = interface.stored("interface.json")


@pytest.mark.parametrize("name", RELEASED["functions"])
def test_arguments_keep_their_names_places_and_defaults(name):
    released, now = RELEASED["functions"][name], interface.parameters(find(name))
    positional = [x for x in released if not x.startswith("*")]
    assert now[: len(positional)] == positional
    assert set(released) <= set(now)
    assert all("=" in x for x in set(now) - set(released)), "A new argument needs a default."


def test_errors_keep_their_bases():
    assert issubclass(find("common.base.errors:UserError"), ValueError)
    assert issubclass(find("common.base.errors:Interrupted"), KeyboardInterrupt)


def test_the_original_pipelines_attributes_stay():
    now = {x.name: x.value for x in find("tagger.input_pipeline:CoNLLAttributes")}
    assert now == RELEASED["CoNLLAttributes"]


def test_a_tokenizer_keeps_its_members():
    tokenizer = find("tokenize.load:load_tokenizer")("bytes")
    ids = tokenizer.encode(text="é")
    assert (tokenizer.decode(ids=ids), tokenizer.to_text(ids=ids)) == ("é".encode(), "é")
    assert (tokenizer.vocab_size, tokenizer.end_id) == (258, 1)


@pytest.mark.parametrize("name", RELEASED["flags"])
def test_flags_keep_their_names_kinds_and_defaults(tool, monkeypatch, name):
    released, now = RELEASED["flags"][name], interface.flags(tool, monkeypatch, name)
    assert {flag: now.get(flag) for flag in released} == released
    assert not any(now[flag].endswith("required") for flag in now.keys() - released.keys())


@pytest.mark.parametrize("family", RELEASED["settings"])
def test_settings_and_presets_keep_their_names(family):
    released, now = RELEASED["settings"][family], interface.settings(family)
    assert {name: now.get(name) for name in released} == released
    for name in RELEASED["presets"][family]:
        config = find(f"{family}.presets:preset")(name, {"training.steps": 7})
        assert config.training.steps == 7
