"""A wheel gives the `longloom` command, which trains every model outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.texts import prose, write_documents
from tests.support.treebanks import write_treebank

CHECKOUT = Path("WORKSPACE").resolve().parent


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Installs a copy of the checkout beside this environment's packages."""
    folder = tmp_path_factory.mktemp("installed")
    outputs = shutil.ignore_patterns(".*", "bazel-*", "runs", "build")

    def ignored(parent, names):
        return outputs(parent, names) if Path(parent) == CHECKOUT else []

    shutil.copytree(CHECKOUT, folder / "source", symlinks=True, ignore=ignored)
    from_launcher = "PYTHONPATH", "LONGLOOM_RUNFILES"
    environment = {name: value for name, value in os.environ.items() if name not in from_launcher}
    environment["PATH"] = f"{folder / 'venv' / 'bin'}:{environment['PATH']}"

    def run(*command, status=0):
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    run(sys.executable, "-m", "venv", "venv")
    run("pip", "uninstall", "--yes", "setuptools")  # Python 3.11 brings one that is too old.
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run("pip", "wheel", "--no-deps", "--no-index", "--no-build-isolation", "./source")
    run("pip", "install", "--no-deps", "--no-index", *folder.glob("longloom-*.whl"))
    shutil.rmtree(folder / "source")
    write_documents(folder / "text", [prose(2000)])
    (folder / "pairs").write_text("question,answer\nwarp?,along\nweft?,across\n")
    write_treebank(folder / "treebank")
    return run


def test_the_command_lists_its_tools_and_suggests_names(shell):
    assert "longloom reformer train | evaluate" in shell("longloom", "--help")
    assert "--vocab_size" in shell("longloom", "tokenize", "train", "--help")
    assert "Did you mean train?" in shell("longloom", "reformer", "trian", status=2)


def test_the_config_files_are_installed(shell):
    files = ["--gin_file=base_htrans.gin", "--gin_file=size/tiny_test.gin"]
    report = shell("longloom", "htrans", "train", *files, "--train=text", "--dry_run")
    assert json.loads(report)["parameters"] == 295_816


@pytest.mark.parametrize("family", ["reformer", "htrans", "gpt2_qa", "spout_lm", "tagger"])
def test_every_model_trains(shell, family):
    data = {"gpt2_qa": "pairs", "tagger": "treebank"}.get(family, "text")
    out = shell("longloom", family, "train", "--preset=tiny", "--steps=2", "--train", data)
    assert f"Next:\n  longloom {family} " in out
