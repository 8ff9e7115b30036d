"""Gives each test run a cache of its own, two CPU devices, and seeded property tests."""

import atexit
import gc
import io
import os
import runpy
import shutil
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import hypothesis
import pytest

_cache = tempfile.mkdtemp(dir=os.environ.get("TEST_TMPDIR"))
atexit.register(shutil.rmtree, _cache, ignore_errors=True)
os.environ |= {"LONGLOOM_CACHE": _cache, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
# Only the targets tagged `hub` may reach the Hub.
if os.environ.pop("LONGLOOM_TEST_HUB", None):
    os.environ["HF_HOME"] = _cache
else:
    os.environ["HF_HUB_OFFLINE"] = "1"
# Tests spend their time compiling, not computing. XLA's older emitters halve that time.
_QUICK_COMPILING = "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _QUICK_COMPILING)

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
hypothesis.settings.load_profile("seeded")


class Result(NamedTuple):
    status: int
    data: bytes
    err: str

    @property
    def out(self):
        assert self.status == 0, self.err
        return self.data.decode()

    def refused(self, *words):
        """Asserts exit status 2, and a last message that has all these words."""
        message = self.err.rpartition("Error: ")[2]
        assert self.status == 2, self.err
        assert all(str(word) in message for word in words), self.err


@pytest.fixture
def tool(capsysbinary, monkeypatch):
    """Runs a tool's real entry point in this process, as `tool("tokenize.encode", *flags)`."""

    def run(name, *flags, stdin=b""):
        capsysbinary.readouterr()
        monkeypatch.setattr(sys, "argv", [name, *map(str, flags)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        status = 0
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".* found in sys.modules")
                runpy.run_module(f"longloom.{name}", run_name="__main__")
        except SystemExit as stop:
            status = stop.code
        out, err = capsysbinary.readouterr()
        return Result(status, out, err.decode())

    return run


@pytest.fixture
def dry_runs(monkeypatch):
    """Collects the task and the hardware of each `--dry_run`, in place of printing them."""
    found = []
    monkeypatch.setattr("longloom.common.cli.train._print_dry_run", lambda *x: found.append(x))
    return found


@pytest.fixture
def without_gc():
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("LONGLOOM_TEST_DATA")
    if not folder:
        pytest.skip("LONGLOOM_TEST_DATA does not name the test data")
    assert Path(folder).is_dir(), f"LONGLOOM_TEST_DATA={folder} is no folder"
    return Path(folder)
