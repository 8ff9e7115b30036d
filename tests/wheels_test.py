"""The lock has a wheel of everything for other machines, and Longloom fits beside Transformers."""

import os
import subprocess
import sys

import pytest

PURE_PYTHON = "--no-binary=gym", "--no-binary=promise"


def uv_pip(folder, *arguments):
    command = sys.executable, "-m", "uv", "pip", *arguments, "--python", sys.executable
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0", "UV_CACHE_DIR": str(folder)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if "Failed to fetch" in done.stderr:
        pytest.skip("the package index cannot be reached")
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("uv")


@pytest.mark.parametrize(
    ("platform", "python"),
    [
        ("aarch64-apple-darwin", 3.12),
        ("aarch64-manylinux_2_28", 3.12),
        ("x86_64-manylinux_2_28", 3.14),
    ],
)
def test_the_lock_resolves_without_a_compiler(cache, tmp_path, platform, python):
    machine = f"--python-platform={platform}", f"--python-version={python}", "--target", tmp_path
    wheels = "--only-binary=:all:", *PURE_PYTHON, "--no-deps", "--dry-run"
    assert "+ jaxlib==" in uv_pip(
        cache, "install", *machine, *wheels, "-r", "requirements_lock.txt"
    )


@pytest.mark.parametrize("transformers", ["transformers==4.57.6", "transformers>=5"])
def test_it_installs_beside_transformers(cache, tmp_path, transformers):
    (tmp_path / "more.txt").write_text(transformers)
    wanted = "pyproject.toml", tmp_path / "more.txt", "--extra=serve", "--extra=cuda12"
    assert "\ntransformers==" in uv_pip(cache, "compile", *wanted, "--python-platform=linux")
