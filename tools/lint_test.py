"""The static checks. tools/BUILD makes a target of each."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path("WORKSPACE").resolve().parent
PROGRAMS = Path(sys.executable).parent
_NOT_OURS = (".git", ".venv", "runs", "build")


def files() -> Iterator[Path]:
    for folder, folders, names in os.walk(ROOT):
        if Path(folder) == ROOT:
            folders[:] = [f for f in folders if f not in _NOT_OURS and not f.endswith("_cache")]
        yield from filter(Path.is_file, (Path(folder, name) for name in names))


def check(*command: str | Path) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    assert subprocess.run(command, cwd=ROOT, env=environment, check=False).returncode == 0


def test_ruff() -> None:
    check(PROGRAMS / "ruff", "check", "--no-cache")
    check(PROGRAMS / "ruff", "format", "--no-cache", "--diff")


def test_mypy() -> None:
    check(PROGRAMS / "mypy")
    check(PROGRAMS / "mypy", *sorted(ROOT.glob("benchmarks/**/*.py")))


def test_buildifier() -> None:
    program = os.environ.get("BUILDIFIER", "buildifier")
    assert shutil.which(program), "Install buildifier, or micromamba, mamba or conda to fetch it."
    starlark = [f for f in files() if f.name in ("BUILD", "WORKSPACE") or f.suffix == ".bzl"]
    check(program, "--mode=diff", "--diff_command=diff -u", "--lint=warn", *starlark)


def test_shellcheck() -> None:
    def is_shell(path: Path) -> bool:
        with path.open("rb") as file:
            return file.readline(40).rstrip() in (b"#!/bin/sh", b"#!/usr/bin/env bash")

    check(PROGRAMS / "shellcheck", *(f for f in files() if f.suffix == ".sh" or is_shell(f)))
