"""Reads the variables of a TensorFlow checkpoint. Only that imports TensorFlow."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from longloom.common.base.errors import UserError, require
from longloom.common.base.extras import import_tensorflow


def find_checkpoint(folder: Path) -> Path:
    """Returns the .index file that the `checkpoint` file names, or else the newest one.

    That file often holds a path of the machine that wrote it, so only its last part counts.
    """
    indexes = sorted(
        folder.glob("*.index"), key=lambda p: list(map(int, re.findall(r"\d+", p.name)))
    )
    require(indexes, f"{folder} has no TensorFlow checkpoint: no .index file.")
    pointer = folder / "checkpoint"
    text = pointer.read_text(errors="replace") if pointer.is_file() else ""
    named = re.search(r'^model_checkpoint_path: ".*?([^/\\"]+)"', text, re.MULTILINE)
    return next((path for path in indexes if named and path.stem == named[1]), indexes[-1])


def read_variables(index: Path, wanted: re.Pattern[str]) -> dict[str, np.ndarray]:
    return {name: read() for name, read in open_variables(index, wanted).items()}


def open_variables(index: Path, wanted: re.Pattern[str]) -> dict[str, Callable[[], np.ndarray]]:
    """Returns a function for each variable, which reads it."""
    tensorflow = import_tensorflow("A TensorFlow checkpoint")

    def guarded(function: Callable[[str], Any], argument: str) -> Any:
        try:
            return function(argument)
        except (tensorflow.errors.OpError, ValueError, IndexError, RuntimeError) as error:
            raise UserError(f"The checkpoint {index} is damaged: {error}") from None

    reader = guarded(tensorflow.train.load_checkpoint, str(index.resolve().with_suffix("")))
    names = filter(wanted.fullmatch, reader.get_variable_to_shape_map())
    return {name: functools.partial(guarded, reader.get_tensor, name) for name in names}
