"""Data and runs in a bucket, on an S3 server of the test's own, on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from longloom.common.base import buckets
from longloom.common.base.buckets import locate
from longloom.common.base.errors import UserError
from longloom.common.base.files import find_files
from longloom.common.runs import lease
from longloom.common.runs.run_folder import RunFolder
from longloom.datasets.store.shards import Encoded, write_shards
from longloom.tokenize.load import load_tokenizer
from tests.support.servers import free_port, wait_for_port
from tests.trainers.families import (
    assert_close,
    ended,
    flags_of,
    logged,
    started,
    two_processes,
    weights,
    write_data,
)

# The trainer, killed just before the seal of its first checkpoint would go up.
KILLED_IN_UPLOAD = """
import os, runpy, s3fs
usual = s3fs.S3FileSystem._put_file
async def put(self, source, target, **options):
    if "/checkpoints/" in target and target.endswith("checksums.json"):
        os.kill(os.getpid(), 9)
    await usual(self, source, target, **options)
s3fs.S3FileSystem._put_file = put
runpy.run_module("longloom.reformer.train", run_name="__main__")
"""


@pytest.fixture(scope="module", autouse=True)
def server():
    port = free_port()
    command = sys.executable, "-m", "moto.server", "--host=127.0.0.1", f"--port={port}"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet) as process, pytest.MonkeyPatch.context() as patched:
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patched.setenv(name, "test")
        patched.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patched.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patched.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patched.setenv("no_proxy", "127.0.0.1")
        try:
            wait_for_port(port, process)
            buckets._file_system("s3").mkdir("loom")
            yield
        finally:
            process.kill()


def upload(folder, url):
    locate(url).upload(folder)
    return url


def test_globs_and_folders_find_what_they_do_on_a_disk(tmp_path):
    for name in ["a.txt", "b.csv", ".hidden.txt", "deep/c.txt", "deep/er/d.txt", ".git/e.txt"]:
        (tmp_path / "x [1]" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "x [1]" / name).write_text(name)
    url = upload(tmp_path, "s3://loom/globs")
    for pattern in ["x [1]", "x [1]/*.txt", "x [1]/*/c.t?t", "x [1]/**/*.txt", "x [1]/b.csv"]:
        ours, expected = (find_files(f"{root}/{pattern}") for root in (url, tmp_path))
        assert [x.read_bytes() for x in ours] == [x.read_bytes() for x in expected]
    with pytest.raises(UserError, match="does not exist"):
        find_files("s3://absent/*.txt")
    with pytest.raises(UserError, match="only gs://"):
        locate("ftp://loom/run")


@pytest.mark.parametrize("family", ["spout_lm", "tagger"])  # The tests below have the others' data.
def test_a_model_trains_resumes_and_is_scored_there(family, tool, tmp_path):
    data = write_data(family, tmp_path / "data")
    url, run = upload(tmp_path / "data", f"s3://loom/{family}/raw"), f"s3://loom/{family}/run [1]"
    if family == "spout_lm":
        data = f"{url}-prepared"
        writing = "datasets.records", "--input", url, "--output", data, "--num_context=32"
        assert tool(*writing).status == 0
        tool(*writing).refused("already exists")
        url = data
    budget = "--save_every=1", "--eval_every=9", "--gin_param=schedule.factors='constant'"
    flags = f"{family}.train", *flags_of(family, url), *budget, "--workdir", run
    assert tool(*flags, "--steps=2").status == 0
    assert "Resuming from step 2" in tool(*flags, "--steps=5").err
    assert logged(locate(run), "step") == [1, 2, 3, 4, 5]
    assert RunFolder(run).checkpoints.steps() in ([4, 5], [2, 4, 5])
    locate(run).download(tmp_path / "copy")
    assert tool("common.shrink", "--workdir", run).status == 0
    there = tool(f"{family}.evaluate", "--workdir", run, "--data", url).out
    here = tool(f"{family}.evaluate", "--workdir", tmp_path / "copy", "--data", data).out
    assert json.loads(there) == json.loads(here)
    assert tool("common.report", run, "--output", f"{run}.html").status == 0


def test_data_streams_and_a_kill_in_the_first_upload_loses_nothing(tmp_path, monkeypatch):
    ids = np.random.default_rng(0).integers(2, 258, (600, 100_000), np.uint16)
    (tmp_path / "data").mkdir()
    documents = (Encoded(row, len(row), True) for row in ids)
    write_shards(documents, load_tokenizer(), tmp_path / "data", "ids", 1 << 23)
    assert sum(x.stat().st_size for x in (tmp_path / "data").iterdir()) > 120e6
    url, disk = upload(tmp_path / "data", "s3://loom/large"), tmp_path / "disk"
    disk.mkdir()
    for name in ("TMPDIR", "LONGLOOM_CACHE"):
        monkeypatch.setenv(name, str(disk))
    budget = "--steps=4", "--save_every=2", "--eval_every=4"
    flags = *flags_of("reformer", url), *budget, "--workdir=s3://loom/killed"
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    killed = subprocess.run([sys.executable, "-P", "-c", KILLED_IN_UPLOAD, *flags], env=environment)
    assert killed.returncode == -signal.SIGKILL
    assert locate("s3://loom/killed/checkpoints/2/position.json").exists()
    used = [0]
    with started("reformer", *flags, cwd=disk) as process:
        while process.poll() is None:
            listed = subprocess.run(["du", "-sk", disk], capture_output=True).stdout
            used.append(1024 * int(listed.split()[0]))
            time.sleep(0.05)
        ended(process)
    assert 0 < max(used) < 20e6
    local = *flags_of("reformer", tmp_path / "data"), *budget, "--workdir", tmp_path / "run"
    with started("reformer", *local) as process:
        ended(process)
    assert_close(weights("s3://loom/killed"), weights(tmp_path / "run"))
    shutil.rmtree(tmp_path / "data")


def test_two_processes_each_upload_their_own_part(tool, tmp_path):
    data = write_data("gpt2_qa", tmp_path / "data")
    assert tool("datasets.pairs", "--input", data, "--output=s3://loom/pairs").status == 0
    flags = flags_of("gpt2_qa", "s3://loom/pairs")
    flags += ["--workdir=s3://loom/two", "--eval_every=9"]
    with two_processes("gpt2_qa", *flags, "--steps=2", "--mesh=fsdp=2") as both:
        list(map(ended, both))
    assert [x.name for x in locate("s3://loom/two/checkpoints").iterdir()] == ["2"]
    assert locate("s3://loom/two/checkpoints/2/training-1").is_dir()
    assert "Resuming from step 2" in tool("gpt2_qa.train", *flags, "--steps=3").err


@pytest.mark.parametrize("where", ["bucket", "disk"])
def test_a_lease_keeps_another_host_out_until_it_is_no_longer_renewed(where, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.3)
    folder = locate("s3://loom/leased") if where == "bucket" else tmp_path
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(lease.socket, "gethostname", lambda: "elsewhere")
        first = lease.Lease(folder)
    with first.held(has_flock=False):
        with pytest.raises(UserError, match="Another trainer is using"), RunFolder(folder).locked():
            pass
        first.check()
        first._released.set()  # It freezes.
        with RunFolder(folder).locked(), pytest.raises(UserError, match="has taken over"):
            first.check()
    assert not (folder / ".lease").exists()
