"""Two processes save one state, each its own half, and it comes back on any mesh."""

import json
import socket
import subprocess
import sys

import numpy as np
import pytest

from longloom.common.base.errors import UserError
from longloom.common.runs.checkpoints import Checkpoints
from longloom.common.runs.stored_arrays import read_arrays
from tests.support.servers import free_port

WEIGHT = np.arange(256 * 512, dtype=np.float32).reshape(256, 512)
PROCESS = """
import json, sys, pathlib, jax, numpy as np
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec as P
from longloom.common.base.errors import UserError
from longloom.common.hardware import Hardware
from longloom.common.runs import checkpoints, saving, stored_arrays

port, number, folder = sys.argv[1], int(sys.argv[2]), pathlib.Path(sys.argv[3])
joined = {"coordinator": f"127.0.0.1:{port}", "num_processes": 2, "process_id": number}
mesh = Hardware(mesh="fsdp=2", **joined).build_mesh(0, 2)
by_rows, by_columns = (NamedSharding(mesh, spec) for spec in (P("fsdp"), P(None, "fsdp")))
whole = np.arange(256 * 512, dtype=np.float32).reshape(256, 512)
weight = jax.make_array_from_callback(whole.shape, by_rows, whole.__getitem__)
found = {"gathered": 0, "read": 0}

def counting(name, function):
    def counted(*arguments, **options):
        result = function(*arguments, **options)
        found[name] += sum(x.nbytes for x in jax.tree.leaves(result) if x.dtype == np.float32)
        return result
    return counted

multihost_utils.process_allgather = counting("gathered", multihost_utils.process_allgather)
stored_arrays.read_arrays = counting("read", stored_arrays.read_arrays)
run = checkpoints.Checkpoints(folder)
saver = saving.Saver(run)
saver.save(checkpoints.Position(1), {"weight": weight, "bias": np.ones(3, int)}, {"mean": -weight})
saver.wait()
for layout in (by_rows, by_columns):
    found["read"] = 0
    restored = run.parameters(1, {"weight": layout})["weight"]
    (shard,) = restored.addressable_shards
    assert restored.sharding == layout and (shard.data == whole[shard.index]).all()
    found[f"read by {'rows' if layout == by_rows else 'columns'}"] = found["read"]
if number:
    stored_arrays._SPARE_BYTES = 1 << 60
try:
    saver.save(checkpoints.Position(2), {"weight": weight})
    saver.wait()
except UserError as error:
    found["error"] = str(error)
print(json.dumps(found))
"""


def test_no_process_holds_the_whole_state_and_one_failing_stops_both(tmp_path, monkeypatch):
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("JAX's CPU collectives listen at the host's name, which is not loopback")
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    command = [sys.executable, "-P", "-c", PROCESS, str(free_port())]
    both = [subprocess.Popen([*command, i, tmp_path], stdout=subprocess.PIPE) for i in "01"]
    try:
        reports = [json.loads(x.communicate(timeout=300)[0].splitlines()[-1]) for x in both]
    finally:
        for process in both:
            process.kill()
    for report in reports:
        assert (report["gathered"], report["read by rows"]) == (0, WEIGHT.nbytes // 2)
        assert "No space left" in report["error"]
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["1"]
    second = tmp_path / "checkpoints" / "1" / "parameters-1"
    np.testing.assert_equal(read_arrays(second), {"weight@128-256_0-512": WEIGHT[128:]})
    run = Checkpoints(tmp_path)
    np.testing.assert_equal(run.parameters(1), {"weight": WEIGHT, "bias": np.ones(3)})
    np.testing.assert_equal(run.training_state(1, {"mean": 0}), {"mean": -WEIGHT})
    (second / "_METADATA").write_text("{}")
    with pytest.raises(UserError, match="parameters-1/_METADATA has a wrong checksum"):
        Checkpoints(tmp_path).find("last")
