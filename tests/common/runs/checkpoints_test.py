import os
import shutil

import numpy as np
import pytest

from longloom.common.base import checksums
from longloom.common.base.errors import UserError
from longloom.common.runs import stored_arrays
from longloom.common.runs.checkpoints import Checkpoints, Position
from longloom.common.runs.saving import Saver

WEIGHTS = {"weight": np.arange(3000.0)}
ODD_NAMES = ["Notes [old]", "a*b?", "100%20 #1", "糸 é", "{x}$y'\"", os.fsdecode(b"caf\xe9")]


def saved(folder):
    saver = Saver(Checkpoints(folder))
    saver.save(Position(1), WEIGHTS, {"count": np.ones(1)})
    saver.wait()
    return folder / "checkpoints" / "1"


@pytest.mark.parametrize("name", ODD_NAMES, ids=ascii)
def test_any_path_holds_a_checkpoint_that_can_be_moved(tmp_path, name):
    saved(tmp_path / name / "saved")
    Saver(Checkpoints(tmp_path / name / "written")).write(Position(1), [WEIGHTS])
    for run in (tmp_path / name).iterdir():
        assert (run / "checkpoints/1/parameters/manifest.ocdbt").exists()
        np.testing.assert_equal(Checkpoints(run).parameters(1), WEIGHTS)
        moved = shutil.copytree(run, tmp_path / run.name)
        np.testing.assert_equal(Checkpoints(moved).parameters(1), WEIGHTS)


def test_what_orbax_writes_under_a_bracket_is_recovered(tmp_path, monkeypatch):
    with monkeypatch.context() as released:
        released.setattr(stored_arrays, "_PLAIN_PATH", stored_arrays.re.compile(".*"))
        checkpoint = saved(tmp_path / "[old]")
    assert not list(checkpoint.glob("*/manifest.ocdbt"))
    checkpoints = Checkpoints(tmp_path / "[old]")
    np.testing.assert_equal(checkpoints.parameters(checkpoints.find("best")), WEIGHTS)
    assert checkpoints.training_state(1, {"count": 0})["count"] == 1


@pytest.mark.parametrize("lost", ["parameters/**/manifest.ocdbt", "training/_METADATA"])
def test_right_checksums_do_not_make_an_incomplete_checkpoint_whole(tmp_path, lost):
    checkpoint = saved(tmp_path)
    for path in list(checkpoint.glob(lost)):
        path.unlink()
    checksums.seal(checkpoint)
    with pytest.raises(UserError, match=f"saved without its {path.name}"):
        Checkpoints(tmp_path).find("last")


def test_no_file_names_a_path_or_escapes_the_checksums(tmp_path):
    checkpoint = saved(tmp_path)
    sealed = (checkpoint / checksums.SEAL).read_text()
    checksums.seal(checkpoint)
    assert (checkpoint / checksums.SEAL).read_text() == sealed
    files = (path for path in checkpoint.rglob("*") if path.is_file())
    assert not any(bytes(tmp_path) in path.read_bytes() for path in files)


def test_the_last_checkpoints_stay_and_one_for_each_period(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    saver = Saver(checkpoints)
    saver.keep(last=3, hours=1)
    for step in range(1, 11):
        saver.save(Position(step, seconds=1000 * step), {"weight": np.zeros(1)})
    saver.wait()
    assert checkpoints.steps() == [4, 8, 9, 10]
