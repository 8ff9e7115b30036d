"""Writes and reads named arrays: the only module that knows Orbax.

They are stored whole and without a layout, so that any machine and any mesh can load them.
"""

import errno
import logging
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

_SPARE_BYTES = 1 << 18

# Orbax logs a traceback for each error that it also raises, which we then explain.
logging.getLogger("absl").addFilter(lambda record: "orbax" not in record.pathname)


def write_arrays(folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
    if (
        shutil.disk_usage(folder.parent).free
        < sum(x.nbytes for x in arrays.values()) + _SPARE_BYTES
    ):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    try:
        with _checkpointer() as checkpointer:
            checkpointer.save(folder, dict(arrays))
    except Exception:
        _ignore_late_writes()
        raise
    for marker in folder.glob("commit_success.txt"):
        marker.write_bytes(b"")  # It names this machine's path, and run folders are passed on.


def read_arrays(folder: Path) -> dict[str, np.ndarray]:
    with _checkpointer() as checkpointer:
        return checkpointer.restore(folder)


def _ignore_late_writes() -> None:
    """After one write fails, each of the others prints a traceback as it reports to nobody."""
    usual = sys.unraisablehook
    sys.unraisablehook = lambda late: str(late.exc_value) == "Event loop is closed" or usual(late)


def _checkpointer() -> Any:
    """It acts for this process alone. Orbax's defaults would copy the arrays, and compress them."""
    own = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    as_they_are = ocp.type_handlers.NumpyHandler(deepcopy_host_arrays=False)
    types = ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, as_they_are), (jax.Array, ocp.type_handlers.ArrayHandler())
    )
    handler = ocp.PyTreeCheckpointHandler(
        type_handler_registry=types, use_compression=False, multiprocessing_options=alone
    )
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
