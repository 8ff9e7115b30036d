"""Compiles with the options that suit a platform."""

import contextlib
import ctypes
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Mesh

from longloom.common.nn.tiling import tracing_for

_SCHEDULER = "xla_cpu_scheduler_type"
CPU_OPTIONS: dict[str, Any] = {
    # XLA's fusions around matrix products, and its concurrent schedule, cost time and memory here.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    _SCHEDULER: "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # By default XLA aborts when one CPU device waits 40 seconds for another.
    "xla_cpu_collective_call_warn_stuck_seconds": 3600,
    "xla_cpu_collective_call_terminate_timeout_seconds": 86_400,
}


def jit(function: Callable[..., Any], mesh: Mesh, *, overlaps: bool = False, **options: Any) -> Any:
    """`jax.jit`, with the tiling and the compiler options that suit the mesh's platform.

    With `overlaps`, a single CPU device may run independent operations side by side.
    """
    platform = mesh.devices.flat[0].platform
    compiler_options = dict(_accepted_options()) if platform == "cpu" else {}
    if overlaps and mesh.size == 1:
        compiler_options.pop(_SCHEDULER, None)
    return jax.jit(tracing_for(platform)(function), compiler_options=compiler_options, **options)


def release_freed_memory() -> None:
    """glibc would keep what the compiler or a checkpoint's writer has freed."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


@functools.cache
def _accepted_options() -> dict[str, Any]:
    """XLA's options come and go between versions, so only those that it accepts are kept."""
    probe = jax.jit(lambda x: x).lower(jax.device_put(0, jax.local_devices(backend="cpu")[0]))
    accepted = {}
    for name, value in CPU_OPTIONS.items():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            probe.compile({name: value})
            accepted[name] = value
    return accepted
