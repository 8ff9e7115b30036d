"""Starts JAX on a platform, lays devices out as a mesh, and compiles for them."""

import contextlib
import ctypes
import dataclasses
import functools
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from longloom.common.base.errors import UserError, require, require_choice
from longloom.common.base.files import cache_folder
from longloom.common.base.flags import Flag, Flags, merge_flag
from longloom.common.base.logs import log

DATA = "data"
HARDWARE_FLAGS = [
    Flag("platform", str, "cpu, gpu or tpu. Default: the fastest that is there."),
    Flag("dtype", str, "The precision of matrix products: float32 (default) or bfloat16."),
    Flag("mesh", str, "data=N splits each batch over N devices. Default: as many as divide it."),
]
GPU_FLAG = Flag("gpu", str, "The cards to use, such as 0 or 0,1, if there are any. -1: the CPU.")

_MOST_CPU_DEVICES = 8
# Each CPU device holds its own parameters and optimizer, which only small models can afford.
_MOST_REPLICATED_PARAMETERS = 20_000_000
_PLATFORMS = ("cpu", "gpu", "tpu")
_CPU_OPTIONS: dict[str, Any] = {
    # XLA's fusions around matrix products, and its concurrent schedule, cost time and memory here.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # By default XLA aborts when one CPU device waits 40 seconds for another.
    "xla_cpu_collective_call_warn_stuck_seconds": 3600,
    "xla_cpu_collective_call_terminate_timeout_seconds": 86_400,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hardware:
    """Where and how precisely to compute. A run may be resumed or loaded on any."""

    platform: str | None = None
    dtype: str = "float32"
    mesh: str | None = None

    def __post_init__(self) -> None:
        require_choice("--platform", self.platform or "cpu", _PLATFORMS)
        require_choice("--dtype", self.dtype, ("float32", "bfloat16", "float16"))
        require(
            self.mesh is None or re.fullmatch(rf"{DATA}=[1-9]\d{{0,3}}", self.mesh),
            f"--mesh {self.mesh} is not understood. Write {DATA}=N, with N devices.",
        )

    @classmethod
    def from_flags(cls, flags: Flags, float16: bool = False) -> Self:
        require(
            float16 or flags.dtype != "float16", "--dtype float16 is for spout_lm. Use bfloat16."
        )
        if (cards := getattr(flags, GPU_FLAG.name, None)) == "-1":
            merge_flag(flags, "platform", "cpu", "--gpu -1")
        elif cards is not None:
            require(
                re.fullmatch(r"\d+(,\d+)*", cards), f"--gpu {cards} is no card's number, nor -1."
            )
            os.environ["CUDA_VISIBLE_DEVICES"] = cards
        return cls(platform=flags.platform, dtype=flags.dtype or cls.dtype, mesh=flags.mesh)

    def start(self) -> list[jax.Device]:
        """Returns the platform's devices. Call it before JAX computes anything."""
        if not jax.config.values["jax_compilation_cache_dir"]:
            jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
        if self.platform == "cpu":
            jax.config.update("jax_platforms", "cpu")
        chosen = jax.config.values["jax_num_cpu_devices"] > 0
        if not chosen and "host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
            with contextlib.suppress(RuntimeError):  # JAX has started, and keeps its devices.
                jax.config.update("jax_num_cpu_devices", self._asked or _cpu_devices())
        try:
            return jax.local_devices(backend=self.platform)
        except RuntimeError as error:
            if self.platform in (None, "cpu"):
                raise UserError(f"JAX cannot start: {error}") from None
            extra = "cuda13" if self.platform == "gpu" else "tpu"
            raise UserError(
                f"--platform {self.platform}: JAX finds no {self.platform.upper()} here. It needs "
                f"the device, its driver and `pip install 'jax[{extra}]'`. Or use --platform cpu."
            ) from None

    def build_mesh(self, parameters: int, rows: int | None = None) -> Mesh:
        """Returns a mesh that divides `rows`. Without `rows`, the caller pads its batches."""
        devices = self.start()
        if count := self._asked:
            require(
                count <= len(devices),
                f"--mesh {self.mesh} needs {count} devices, and JAX sees {len(devices)}.",
            )
            require(
                not rows or rows % count == 0,
                f"--mesh {self.mesh} does not divide the {rows} row(s) of a pass "
                "(--batch_size over --accumulate).",
            )
        elif devices[0].platform == "cpu" and parameters > _MOST_REPLICATED_PARAMETERS:
            count = 1
        else:
            count = max(n for n in range(1, len(devices) + 1) if not rows or rows % n == 0)
            if count < len(devices) and devices[0].platform != "cpu":
                log.info(f"Using {count} of {len(devices)} devices, to divide {rows} row(s).")
        return Mesh(np.array(devices[:count]), (DATA,))

    def counted_devices(self) -> int:
        """Returns the devices for a batch size that is given for each. A CPU counts as one."""
        devices = self.start()
        return self._asked or (1 if devices[0].platform == "cpu" else len(devices))

    @property
    def _asked(self) -> int | None:
        return int(self.mesh.partition("=")[2]) if self.mesh else None


def first_devices(mesh: Mesh, count: int) -> Mesh:
    return Mesh(mesh.devices[:count], (DATA,))


def describe_mesh(mesh: Mesh) -> str:
    return f"{mesh.size} x {mesh.devices.flat[0].device_kind}"


def jit(function: Callable[..., Any], mesh: Mesh, **options: Any) -> Any:
    """`jax.jit`, with the compiler options that suit the mesh's platform."""
    on_cpu = mesh.devices.flat[0].platform == "cpu"
    return jax.jit(function, compiler_options=cpu_options() if on_cpu else None, **options)


def everywhere(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_rows(function: Callable[[Any, Any], Any], mesh: Mesh) -> Any:
    """Compiles a function of parameters and rows, of which each device takes its share."""
    specs = PartitionSpec(), PartitionSpec(DATA)
    mapped = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=specs[1], check_vma=False)
    return jit(mapped, mesh, in_shardings=tuple(NamedSharding(mesh, spec) for spec in specs))


@contextlib.contextmanager
def explain_out_of_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, MemoryError) as error:
        pattern = "RESOURCE_EXHAUSTED|out of memory"
        if isinstance(error, MemoryError) or re.search(pattern, str(error), re.IGNORECASE):
            raise UserError(f"The device is out of memory. {advice}") from None
        raise


def release_freed_memory() -> None:
    """glibc would keep what the compiler or a checkpoint's writer has freed."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _cpu_devices() -> int:
    """A device for each core beats one device with a thread for each, at small widths."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_CPU_DEVICES)


@functools.cache
def cpu_options() -> dict[str, Any]:
    """XLA's options come and go between versions, so only those that it accepts are kept."""
    probe = jax.jit(lambda x: x).lower(jax.device_put(0, jax.local_devices(backend="cpu")[0]))
    accepted = {}
    for name, value in _CPU_OPTIONS.items():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            probe.compile({name: value})
            accepted[name] = value
    return accepted
