"""`pip install .` gives the `longloom` command, with which the example scripts run."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.texts import prose, write_documents

CHECKOUT = Path("WORKSPACE").resolve().parent


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Installs a copy of the checkout beside this environment's packages."""
    folder = tmp_path_factory.mktemp("installed")
    ignored = shutil.ignore_patterns(".*", "bazel-*", "runs", "build")
    shutil.copytree(CHECKOUT, folder / "source", symlinks=True, ignore=ignored)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["PATH"] = f"{folder / 'venv' / 'bin'}:{environment['PATH']}"

    def run(*command, status=0):
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    run(sys.executable, "-m", "venv", "venv")
    run("pip", "uninstall", "--yes", "setuptools")  # Python 3.11 brings one that is too old.
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run("pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "./source")
    shutil.rmtree(folder / "source")
    write_documents(folder / "text", [prose(2000)])
    return run


def test_the_command_lists_its_tools_and_suggests_names(shell):
    assert "longloom reformer train | evaluate" in shell("longloom", "--help")
    assert "--vocab_size" in shell("longloom", "tokenize", "train", "--help")
    assert "Did you mean train?" in shell("longloom", "reformer", "trian", status=2)


def test_the_config_files_are_installed(shell):
    files = ["--gin_file=base_htrans.gin", "--gin_file=size/tiny_test.gin"]
    report = shell("longloom", "htrans", "train", *files, "--train=text", "--dry_run")
    assert json.loads(report)["parameters"] == 295_816


def test_the_books_example(shell):
    out = shell(CHECKOUT / "examples" / "books.sh", "text", "text", "books", "--preset=tiny")
    assert '"bits_per_byte"' in out
    assert "---\nShe said" in out


def test_the_memory_example(shell):
    flags = ["--steps=2", "--batch_size=2", "--gin_param=model.layers=2"]
    out = shell(CHECKOUT / "examples" / "memory.sh", "text", "text", "memory", *flags)
    assert out.count('"bits_per_byte"') == 3


def test_the_answers_example(shell):
    shell("sh", "-c", "printf 'question,answer\\nwarp?,along\\nweft?,across\\n' >faq.csv")
    script = CHECKOUT / "examples" / "answers.sh"
    out = shell(script, "faq.csv", "faq.csv", "faq", "--preset=tiny", "--steps=60")
    assert '"exact_match": 100' in out
    assert "model.safetensors" in shell("ls", "faq/model")


def test_the_authors_example(shell):
    shell("sh", "-c", "mkdir authors && cp -r text authors/one && cp -r text authors/two")
    out = shell(CHECKOUT / "examples" / "authors.sh", "authors", "two", "steered", "--preset=tiny")
    assert len(json.loads(out.splitlines()[-1])["output_tokens"]) == len("The end")
