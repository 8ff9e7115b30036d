"""Finds the files that ship with Longloom."""

import importlib.resources
import os
from pathlib import Path

from runfiles import Runfiles

_WORKSPACE = "longloom"


def packaged(name: str) -> Path:
    """Takes a path in the repository, and looks in Bazel's runfiles or the installed package."""
    # The launcher sets this. Another program's runfiles, in which we may run, lack our files.
    if folder := os.environ.get("LONGLOOM_RUNFILES"):
        runfiles = Runfiles.CreateDirectoryBased(folder)
        return Path(str(runfiles.Rlocation(f"{_WORKSPACE}/{name}", source_repo="")))
    return Path(str(importlib.resources.files(_WORKSPACE) / name))
