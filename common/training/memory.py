"""Refuses a step that cannot fit in memory, before it has taken any."""

import math
import os
import resource
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from longloom.common.base import settings
from longloom.common.base.errors import UserError, require
from longloom.common.base.logs import quietly
from longloom.common.base.shard import WHOLE
from longloom.common.training.config import Config
from longloom.common.training.task import Task

# Up to this many rows, a batch is small enough to build and compile, which gives the exact figure.
_MOST_UNCHECKED_ROWS = 1024
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def check_batch_size(config: Config, open_task: Callable[[Config], Task], devices: Any) -> None:
    """Scales a small batch up to a lower bound: the batch, one activation and its gradient."""
    training = config.training
    if training.batch_size <= _MOST_UNCHECKED_ROWS:
        return
    probe = {"training.batch_size": _MOST_UNCHECKED_ROWS, "training.accumulate": 1}
    try:
        with quietly():
            task = open_task(settings.override(config, probe))
    except UserError:
        return  # The real task reports it, if it is not about the probe's size.
    phase = task.phases[-1]
    arrays = jax.tree.leaves(phase.read(0, WHOLE))
    activations = 2 * 4 * len(arrays[0]) * phase.length * _width(task) / training.accumulate
    needed = (sum(x.nbytes for x in arrays) + activations) * training.batch_size
    _require_room(needed / _MOST_UNCHECKED_ROWS / jax.process_count(), devices, task)


def check_step(compiled: Any, mesh: Mesh, task: Task) -> None:
    _require_room(step_bytes(compiled) * len(mesh.local_devices), mesh.local_devices, task)


def step_bytes(compiled: Any) -> int:
    """Returns what each device needs for a compiled step."""
    memory = compiled.memory_analysis()
    return memory.argument_size_in_bytes + memory.temp_size_in_bytes


def peak_bytes(devices: Any) -> int:
    """Returns the most that an accelerator has held so far, or on a CPU this process."""
    if devices[0].platform != "cpu":
        return max(device.memory_stats()["peak_bytes_in_use"] for device in devices)
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _require_room(needed: float, devices: Any, task: Task) -> None:
    if devices[0].platform == "cpu":
        room = _host_bytes()
    else:
        room = sum((x.memory_stats() or {}).get("bytes_limit", math.inf) for x in devices)
    require(
        needed <= room,
        f"A step needs at least {needed / 2**30:,.1f} GiB of memory, and there is "
        f"{room / 2**30:,.1f}. {task.memory_advice}",
    )


def _width(task: Task) -> int:
    model = task.abstract_model
    widths = (
        model.shapes[name].shape[axes.index("embed")]
        for name, axes in model.axes.items()
        if "embed" in axes
    )
    return min(widths, default=1)


def _host_bytes() -> float:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(physical, int(limit)) if limit.isdecimal() else physical
