"""Each fault, caused for real, in every trainer."""

import json
import resource
import shutil
import subprocess
import time

import numpy as np
import pytest

from longloom.common.runs.run_folder import RunFolder
from longloom.common.runs.stored_arrays import read_arrays
from tests.trainers.families import (
    assert_close,
    ended,
    logged,
    started,
    two_processes,
    weights,
    write_data,
)

STEPS = ["--steps=4", "--save_every=2", "--eval_every=4", "--mesh=data=1"]


@pytest.fixture
def flags(tiny):
    return [*tiny, *STEPS]


@pytest.fixture
def train(family, flags, tool):
    return lambda run, *more: tool(f"{family}.train", *flags, "--workdir", run, *more)


@pytest.fixture
def whole(family, train, tmp_path_factory):
    run = tmp_path_factory.getbasetemp() / f"{family}-whole"
    assert run.exists() or train(run).status == 0
    return run


@pytest.fixture
def run(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "run")


def test_a_damaged_checkpoint_gives_way_to_the_one_before(train, whole, run):
    files = (path for path in (run / "checkpoints" / "4").rglob("*") if path.is_file())
    largest = max(files, key=lambda path: path.stat().st_size)
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content)
    with (run / "metrics.jsonl").open("a") as lines:
        lines.write('{"step": 5, "spl')
    result = train(run)
    assert all(x in result.err for x in ("Warning", "is damaged", "Resuming from step 2")), (
        result.err
    )
    assert_close(weights(run), weights(whole))
    assert logged(run, "loss") == logged(whole, "loss")
    assert (run / "checkpoints" / "4.damaged").is_dir()


def test_a_disk_that_takes_no_more_leaves_the_last_checkpoint_whole(train, whole, run):
    shutil.rmtree(run / "checkpoints" / "4")
    largest = max(path.stat().st_size for path in (run / "checkpoints").rglob("*"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest // 4, limits[1]))
    try:
        result = train(run)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    result.refused("Cannot write", "too large", "same command resumes")
    assert RunFolder(run).checkpoints.steps() == [2]
    assert train(run).status == 0
    assert_close(weights(run), weights(whole))


def test_a_full_disk_gives_a_clear_error(family, flags, whole, tmp_path):
    private = ["unshare", "--map-root-user", "--mount"]
    mount = ["mount", "-t", "tmpfs", "none", tmp_path]
    if not shutil.which("unshare") or subprocess.run([*private, *mount]).returncode:
        pytest.skip("a small disk cannot be mounted here")
    size = sum(4096 + path.stat().st_size for path in whole.rglob("*") if path.is_file())
    script = f"""mount -t tmpfs -o size={size} none disk && cp -r {whole} disk/run || exit 9
        "$@"; status=$?; cp -r disk/run kept; exit $status"""
    (tmp_path / "disk").mkdir()
    more = "--workdir=disk/run", "--steps=6"
    with started(
        family, *flags, *more, within=[*private, "sh", "-c", script, "sh"], cwd=tmp_path
    ) as p:
        assert "No space left on device" in ended(p, 2)[1]
    assert_close(weights(tmp_path / "kept"), weights(whole))


def test_steps_that_are_not_finite_are_counted_and_never_saved(train, tmp_path):
    rate = "--learning_rate=1e38", "--gin_param=schedule.factors='constant'"
    train(tmp_path, *rate, "--steps=40", "--save_every=1").refused("not finite")
    assert logged(tmp_path, "skipped_steps")[-1] >= 9
    for step in RunFolder(tmp_path).checkpoints.steps():
        assert step < 4
        stored = read_arrays(tmp_path / "checkpoints" / str(step) / "parameters")
        assert all(np.isfinite(array).all() for array in stored.values())


def test_a_second_trainer_is_refused(family, flags, train, tmp_path):
    more = "--steps=999999", "--eval_every=999999", "--save_every=999999"
    with started(family, *flags, *more, "--workdir", tmp_path) as first:
        while not (tmp_path / "run.json").exists():
            assert first.poll() is None, first.stderr.read()
            time.sleep(0.05)
        train(tmp_path, *more).refused("Another trainer")
        if family == "tagger":  # The first process finds it out, and both must stop.
            with two_processes(family, *flags, "--mesh=data=2", "--workdir", tmp_path) as both:
                assert all("Another trainer" in ended(process, 2)[1] for process in both)


def test_only_the_same_run_resumes(family, train, whole, run, tmp_path):
    train(run, "--gin_param=model.width=48").refused("model.width")
    train(run, "--train", write_data(family, tmp_path / "other", more=1)).refused("train was")
    if family != "tagger":
        train(run, "--tokenizer=bytes-t5").refused("tokenizer was")
    assert train(run, "--steps=5").status == 0
    assert logged(run, "step") == [1, 2, 3, 4, 5]
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"format_version": 99}))
    train(run).refused("run.json", "version 99")
