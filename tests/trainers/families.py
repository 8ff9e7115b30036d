"""The five trainers at their smallest, so that one test can run on each."""

import contextlib
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from longloom.common.runs.checkpoints import _read
from longloom.common.runs.metrics import read_rows
from longloom.common.runs.run_folder import RunFolder
from tests.support.grammar import PARTS, write_treebank
from tests.support.texts import prose

FAMILIES = ["reformer", "htrans", "gpt2_qa", "spout_lm", "tagger"]
_OWN_FLAGS = {
    "reformer": ["--sequence_length=64", "--gin_param=data.short_share=0"],
    "htrans": ["--gin_param=data.sample_every=0"],
    "gpt2_qa": ["--gin_param=model.layers=1"],
    "spout_lm": ["--sequence_length=32"],
    "tagger": [f"--gin_param={name}=True" for name in PARTS],
}


def write_data(family, folder, more=0):
    folder.mkdir(exist_ok=True)
    if family == "tagger":
        return write_treebank(folder / "train.conllu", 200 + more)
    if family == "gpt2_qa":
        rows = (f"what is {i}?,it is {i % 7}\n" for i in range(100, 164 + more))
        (folder / "train.csv").write_text("question,answer\n" + "".join(rows))
    else:
        for i in range(12 + more):
            (folder / f"{i}.txt").write_text(f"{i} {prose(60 + 10 * i)}")
    return folder


def flags_of(family, data):
    shared = ["--preset=tiny", "--batch_size=4", "--gin_param=training.eval_tokens=512"]
    return [f"--train={data}", *shared, *_OWN_FLAGS[family]]


@contextlib.contextmanager
def started(family, *flags, within=(), **options):
    """A trainer in a process of its own, which does not outlive the test."""
    command = [sys.executable, "-P", "-m", f"longloom.{family}.train", *map(str, flags)]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*within, *command], env=environment, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def two_processes(family, *flags, second=()):
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("JAX's CPU collectives listen at the host's name, which is not loopback")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        joined = f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--num_processes=2"
    with (
        started(family, *flags, *joined, "--process_id=0") as leader,
        started(family, *flags, *joined, "--process_id=1", *second) as follower,
    ):
        yield leader, follower


def ended(process, status=0):
    out, err = process.communicate(timeout=600)
    assert process.returncode == status, err
    assert "Traceback" not in err, err
    return out, err


def logged(run, name, split="train"):
    return [row[name] for row in read_rows(run / "metrics.jsonl") if row["split"] == split]


def weights(run, step="last"):
    checkpoints = RunFolder(run).checkpoints
    return checkpoints.parameters(checkpoints.find(step))


def momentum(run, step):
    stored = _read(sorted(run.glob(f"checkpoints/{step}/training*")), None)
    return {name: array for name, array in stored.items() if ".trace." in name}


def assert_close(ours, theirs, tolerance=0.0):
    assert ours
    assert ours.keys() == theirs.keys()
    for name, array in ours.items():
        np.testing.assert_allclose(array, theirs[name], atol=tolerance, rtol=0, err_msg=name)
