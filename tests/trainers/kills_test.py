"""Twenty kills at seeded moments, four for each trainer, lose nothing."""

import json
import random
import signal
import time

import pytest

from longloom.common.runs.run_folder import RunFolder
from longloom.common.runs.stored_arrays import UNFINISHED
from tests.trainers.families import (
    FAMILIES,
    assert_close,
    ended,
    flags_of,
    logged,
    started,
    weights,
    write_data,
)

STEPS, KILLS = 40, 4


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.001)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_killed_run_ends_bit_identical(family, tmp_path):
    flags = flags_of(family, write_data(family, tmp_path / "data"))
    flags += [f"--steps={STEPS}", "--save_every=2", "--eval_every=10"]
    with started(family, *flags, "--workdir", whole := tmp_path / "whole") as process:
        ended(process)
    run, draws, unfinished = tmp_path / "run", random.Random(family), 0
    for kill, step in enumerate(sorted(draws.sample(range(0, STEPS - 10, 6), KILLS))):
        with started(family, *flags, "--workdir", run) as process:
            next(line for line in process.stderr if line.startswith("Compiling"))
            wait_for(lambda step=step: len(logged(run, "step")) > step, process)
            if kill % 2:
                wait_for(lambda: any(run.glob(f"checkpoints/{UNFINISHED}")), process)
            time.sleep(draws.uniform(0, 0.005 if kill % 2 else 0.05))
            process.kill()
            assert process.wait() == -signal.SIGKILL
        unfinished += any(run.glob(f"checkpoints/{UNFINISHED}"))
    assert unfinished, "No kill fell within a save."
    with started(family, *flags, "--workdir", run) as process:
        assert "Warning: The checkpoint" not in ended(process)[1]

    assert_close(weights(run), weights(whole))
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    assert [row["step"] for row in rows if row["split"] == "train"] == list(range(1, STEPS + 1))
    for split in ("train", "dev"):
        assert logged(run, "loss", split) == logged(whole, "loss", split)
    assert RunFolder(run).checkpoints.find("best") == RunFolder(whole).checkpoints.find("best")
