"""Writes tensors in the format that Transformers loads."""

from pathlib import Path

import numpy as np
import safetensors.numpy

_NOT_EXECUTABLE = 0o666


def write_safetensors(path: Path, tensors: dict[str, np.ndarray]) -> None:
    """The library's file is private, so it takes the mode that the umask gave its new folder."""
    safetensors.numpy.save_file(tensors, path, {"format": "pt"})
    path.chmod(path.parent.stat().st_mode & _NOT_EXECUTABLE)
