"""Runs a script in the environment that has PyTorch and Transformers."""

import os
import subprocess

import pytest


def run_peer(script, *arguments):
    python = os.environ.get("LONGLOOM_PEER_PYTHON") or pytest.skip("Bazel provides the peers")
    subprocess.run([python, "-P", script, *map(str, arguments)], check=True)
