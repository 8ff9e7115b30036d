"""What an earlier release stored still opens. Add to stored/, and never write it again."""

import json
import shutil
from pathlib import Path

import pytest

from tests.trainers.families import logged

STORED = Path(__file__).with_name("stored")
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


@pytest.mark.parametrize("name", EXPECTED["datasets"])
def test_a_dataset_opens_and_a_newer_one_is_refused(tool, name):
    found = json.loads(tool("datasets.inspect", "--input", name).out)
    assert found.items() >= EXPECTED["datasets"][name].items()
    record = json.loads((manifest := Path(name, "manifest.json")).read_text())
    manifest.write_text(json.dumps(record | {"format_version": 99}))
    tool("datasets.inspect", "--input", name).refused(manifest, "version 99")


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_a_run_scores_as_it_did_and_resumes(tool, name):
    run = EXPECTED["runs"][name]
    found = json.loads(
        tool(f"{run['family']}.evaluate", "--workdir", name, "--data", run["data"]).out
    )
    assert {x: found[x] for x in run["figures"]} == pytest.approx(run["figures"], abs=1e-3)
    flags = "--workdir", name, "--train", run["data"], *run["flags"], "--steps=21"
    assert "Resuming from step 20" in tool(f"{run['family']}.train", *flags).err
    assert logged(Path(name), "step") == list(range(1, 22))
