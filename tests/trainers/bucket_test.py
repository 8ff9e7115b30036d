"""Paths in a bucket. A local folder stands in for the storage behind etils.epath."""

import json
import shutil

import pytest
from etils import epath

from longloom.common.base import remote
from tests.trainers.families import flags_of, logged, write_data


@pytest.fixture
def new_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(
        remote, "_open", lambda path: epath.Path(path.replace("gs:/", str(tmp_path)))
    )
    (tmp_path / "bucket").mkdir()

    def start(name):
        monkeypatch.setenv("LONGLOOM_CACHE", str(tmp_path / name))
        remote._fetch.cache_clear()

    return start


def test_a_dataset_and_a_run_live_in_a_bucket(tool, tmp_path, new_machine):
    write_data("reformer", tmp_path / "bucket" / "text")
    flags = *flags_of("reformer", "gs://bucket/data"), "--workdir=gs://bucket/run", "--save_every=1"
    writing = "--input=gs://bucket/text/*.txt", "--output=gs://bucket/data"
    new_machine("first")
    assert tool("datasets.documents", *writing).status == 0
    assert tool("reformer.train", *flags, "--steps=2").status == 0
    new_machine("second")
    tool("datasets.documents", *writing).refused("already exists")
    assert "Resuming from step 2" in tool("reformer.train", *flags, "--steps=6").err
    run = tmp_path / "bucket" / "run"
    assert logged(run, "step") == [1, 2, 3, 4, 5, 6]
    assert {"5", "6"} <= (kept := {path.name for path in run.glob("checkpoints/*")})
    assert len(kept) <= 3

    new_machine("first")  # Its mirror is out of date.
    scoring = "reformer.evaluate", "--data=gs://bucket/data", "--checkpoint=6", "--workdir"
    assert json.loads(tool(*scoring, "gs://bucket/run").out) == json.loads(tool(*scoring, run).out)
    shutil.rmtree(run)
    new_machine("first")
    tool(*scoring, "gs://bucket/run").refused("does not exist")
    tool(*scoring, "ftp://bucket/run").refused("only gs://")
