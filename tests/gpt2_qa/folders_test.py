"""A LoRA run keeps its base once, and a finished run can drop its optimizer."""

import shutil

import pytest

from longloom.common.base.errors import UserError
from longloom.common.runs.run_folder import RunFolder
from longloom.common.runs.stored_arrays import read_arrays
from longloom.common.shrink import shrink
from longloom.gpt2_qa import lora
from longloom.gpt2_qa.load import load
from longloom.gpt2_qa.presets import preset
from longloom.gpt2_qa.train import train
from tests.gpt2_qa.bases import CHAT, write_base, write_chats
from tests.support.weights import largest_difference

CHANGES = {"schedule.factors": "constant", "training.save_every": 2, "training.batch_size": 2}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lora")
    base, data = write_base(folder / "base"), write_chats(folder / "chats.jsonl", [CHAT])

    def trained(workdir, steps):
        config = preset("lora", CHANGES | {"training.steps": steps})
        return train(config, data=data, base_model=base, workdir=workdir).workdir

    trained.run = trained(folder / "run", 4)
    return trained


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained.run, tmp_path / "run")


def test_checkpoints_hold_the_adapters_alone_and_resume_exactly(trained, run, tmp_path):
    assert all(map(lora.is_adapter, read_arrays(run / "checkpoints" / "4" / "parameters")))
    resumed, straight = trained(run, 6), trained(tmp_path / "straight", 6)
    ours, expected = (load(x, checkpoint="last").parameters for x in (resumed, straight))
    assert largest_difference(ours, expected) == 0
    assert largest_difference(ours, load(trained.run).parameters) > 0


def test_damage_to_the_base_is_found(run):
    files = (path for path in (run / "frozen").rglob("*") if path.is_file())
    largest = max(files, key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-1])
    with pytest.raises(UserError, match=r"frozen, where .* has a wrong checksum"):
        load(run)


def test_a_shrunk_run_is_used_as_before_and_is_not_resumed(trained, run, tool):
    before = load(run)
    with RunFolder(run).locked():
        tool("common.shrink", "--workdir", run).refused("Another trainer")
    shrink(run)
    assert len(RunFolder(run).checkpoints.steps()) == 2 and not list(run.rglob("training"))
    assert tool("common.shrink", "--workdir", run, "--keep=best").status == 0
    assert RunFolder(run).checkpoints.steps() == [before.step]
    assert largest_difference(load(run).parameters, before.parameters) == 0
    with pytest.raises(UserError, match=r"no optimizer state.*--init_from"):
        trained(run, 6)
