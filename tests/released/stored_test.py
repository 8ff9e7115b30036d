"""What a release stored still opens, scores and resumes. Never edit a release's folder."""

import json
import shutil
from pathlib import Path

import pytest

from tests.released import interface
from tests.released.interface import dotted, find

STORED = interface.stored("stored.json")
RUNS = STORED["runs"]


@pytest.fixture(autouse=True)
def beside_the_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(interface.RELEASE, tmp_path / "release"))


def logged(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def resume(tool, name, *more):
    """Repeats the command that began the run, which had no --workdir, for one more step."""
    run, before = RUNS[name], sorted(Path("runs").iterdir())
    result = tool(f"{run['family']}.train", *run["flags"], "--steps=21", *more)
    assert result.status == 0, result.err
    assert "Resuming from step 20" in result.err
    assert sorted(Path("runs").iterdir()) == before
    rows = [row for row in logged(run["workdir"]) if row["split"] == "train"]
    assert [row["step"] for row in rows] == list(range(1, 22))
    assert rows[-1].keys() >= rows[0].keys()
    last = logged(run["workdir"])[-1]
    assert rows[-1]["loss"] == pytest.approx(run["next_loss"], abs=1e-4)
    assert last["loss"] == pytest.approx(run["next_dev_loss"], abs=1e-4)
    return result


@pytest.mark.parametrize("name", STORED["datasets"])
def test_a_dataset_opens_and_a_newer_one_is_refused(tool, name):
    found = json.loads(tool("datasets.inspect", "--input", name).out)
    assert dotted(found).items() >= dotted(STORED["datasets"][name]).items()
    record = json.loads((manifest := Path(name, "manifest.json")).read_text())
    manifest.write_text(json.dumps(record | {"format_version": 99}))
    tool("datasets.inspect", "--input", name).refused(manifest, "version 99", "Upgrade")


@pytest.mark.parametrize("name", RUNS)
def test_a_run_scores_as_it_did(tool, name):
    run = RUNS[name]
    flags = "--workdir", run["workdir"], "--data", run["data"]
    found = dotted(json.loads(tool(f"{run['family']}.evaluate", *flags).out))
    expected = dotted(run["figures"])
    for name, value in expected.items():
        assert found[name] == (pytest.approx(value, rel=1e-4) if type(value) is float else value)


@pytest.mark.parametrize("name", RUNS)
def test_a_command_resumes_its_run_after_its_preset_has_changed(tool, monkeypatch, name):
    presets = find(f"{RUNS[name]['family']}.presets:PRESETS")
    changes = {"model.heads": 1, "schedule.learning_rate": 0.5, "data.length": 48}
    if RUNS[name]["family"] != "spout_lm":
        del changes["data.length"]
    monkeypatch.setitem(presets, "tiny", {**presets["tiny"], **changes})
    assert "preset" in resume(tool, name).err


def test_a_command_resumes_its_run(tool):
    assert "preset" not in resume(tool, "tagger").err


def test_a_program_resumes_its_run_after_its_preset_has_changed(monkeypatch):
    presets, workdir = find("tagger.presets:PRESETS"), RUNS["tagger"]["workdir"]
    monkeypatch.setitem(presets, "tiny", {**presets["tiny"], "model.layers": 2})
    sizes = {"model.width": 8, "model.embedding": 4, "model.filters": 4}
    config = find("tagger.presets:preset")(
        "tiny", sizes | {"training.batch_size": 2, "training.steps": 20}
    )
    outcome = find("tagger.train:train")(config, data="treebank.conllu", workdir=workdir)
    assert (outcome.workdir, outcome.step) == (Path(workdir), 20)
    assert outcome.dev.keys() >= {"loss", "upos"}
    tagged = find("tagger.load:load")(workdir).predict(sentences=[["a", "cat"], ["sat"]])
    assert len(tagged.tags["upos"]) == len(tagged.confidence["upos"]) == 3


def test_loaded_models_keep_their_members():
    model = find("spout_lm.load:load")(RUNS["spout_lm"]["workdir"])
    assert (model.step, model.tokenizer.end_id) == (20, STORED["end_id"])
    assert interface.parameters(model.steered) == ["spout=None", "*prefix=''", "*seed=0"]


@pytest.mark.parametrize("printed", STORED["printed"], ids=lambda printed: printed["tool"])
def test_printed_json_keeps_its_keys(tool, printed):
    found = json.loads(tool(printed["tool"], *printed["flags"]).out)
    assert dotted(found).keys() >= set(printed["keys"])
