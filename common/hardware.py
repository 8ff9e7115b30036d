"""Starts JAX on a platform, in one process or several, and chooses the devices of a mesh."""

import contextlib
import dataclasses
import math
import os
import re
from collections.abc import Iterator
from typing import Self

import jax
from jax.sharding import Mesh

from longloom.common.base.cache import cache_folder
from longloom.common.base.errors import UserError, require, require_choice
from longloom.common.base.flags import Flag, Flags
from longloom.common.base.logs import log
from longloom.common.parallel import meshes, processes

HARDWARE_FLAGS = [
    Flag("platform", str, "cpu, gpu or tpu. Default: the fastest that is there."),
    Flag("dtype", str, "Of matrix products: float32, or bfloat16 as training on accelerators is."),
    Flag(
        "mesh", str, "data=A,fsdp=B,model=C. Default: `data`, over the devices that divide a batch."
    ),
]
GPU_FLAG = Flag("gpu", str, "The cards to use, such as 0 or 0,1, if there are any. -1: the CPU.")

_MOST_CPU_DEVICES = 8
# Each CPU device holds its own parameters and optimizer, which only small models can afford.
_MOST_REPLICATED_PARAMETERS = 20_000_000
_FIRST_WITH_BFLOAT16 = 8  # NVIDIA's compute capability: the A100.
_PLATFORMS = ("cpu", "gpu", "tpu")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hardware:
    """Where and how precisely to compute. A run may be resumed or loaded on any."""

    platform: str | None = None
    dtype: str = "float32"
    mesh: str | None = None
    coordinator: str | None = None
    num_processes: int | None = None
    process_id: int | None = None

    def __post_init__(self) -> None:
        require_choice("--platform", self.platform or "cpu", _PLATFORMS)
        require_choice("--dtype", self.dtype, ("float32", "bfloat16", "float16"))
        meshes.parse_mesh(self.mesh or "data=1")
        processes.check(self.coordinator, self.num_processes, self.process_id)

    @classmethod
    def from_flags(cls, flags: Flags, float16: bool = False) -> Self:
        require(
            float16 or flags.dtype != "float16", "--dtype float16 is for spout_lm. Use bfloat16."
        )
        cards = flags.get(GPU_FLAG.name)
        if cards == "-1":
            flags = flags.merged("platform", "cpu", "--gpu -1")
        elif cards is not None:
            require(
                re.fullmatch(r"\d+(,\d+)*", cards), f"--gpu {cards} is no card's number, nor -1."
            )
            os.environ["CUDA_VISIBLE_DEVICES"] = cards
        joining = {flag.name: flags.get(flag.name) for flag in processes.PROCESS_FLAGS}
        return cls(
            platform=flags.platform, dtype=flags.dtype or cls.dtype, mesh=flags.mesh, **joining
        )

    def start(self) -> list[jax.Device]:
        """Returns this process's devices. Call it before JAX computes anything."""
        if not jax.config.values["jax_compilation_cache_dir"]:
            jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
        if self.platform == "cpu":
            jax.config.update("jax_platforms", "cpu")
        chosen = jax.config.values["jax_num_cpu_devices"] > 0
        if not chosen and "host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
            with contextlib.suppress(RuntimeError):  # JAX has started, and keeps its devices.
                asked = -(-self._asked // (self.num_processes or 1))
                jax.config.update("jax_num_cpu_devices", asked or _cpu_devices())
        if self.coordinator:
            processes.join(self.coordinator, self.num_processes, self.process_id)
        try:
            devices = jax.local_devices(backend=self.platform)
        except RuntimeError as error:
            if self.platform in (None, "cpu"):
                raise UserError(f"JAX cannot start: {error}") from None
            extra = "cuda" if self.platform == "gpu" else "tpu"
            raise UserError(
                f"--platform {self.platform}: JAX finds no {self.platform.upper()} here. It needs "
                f"the device, its driver, and `pip install '.[{extra}]'` or Bazel's "
                f"--config={extra}. Or use --platform cpu."
            ) from None
        processes.quieten_followers()
        is_unset = jax.config.values["jax_default_matmul_precision"] is None
        if is_unset and self.dtype == "float32" and devices[0].platform != "cpu":
            jax.config.update("jax_default_matmul_precision", "highest")  # Not TF32 or bfloat16.
        return devices

    def build_mesh(self, parameters: int, rows: int | None = None) -> Mesh:
        """Returns a mesh over all processes that divides `rows`.

        Without `rows` it has this process's devices alone, and the caller pads its batches.
        """
        own, hosts = self.start(), jax.process_count() if rows else 1
        if self.mesh and hosts == jax.process_count():
            sizes, each = meshes.parse_mesh(self.mesh), self._asked // hosts
            require(
                self._asked <= len(own) * hosts,
                f"--mesh {self.mesh} needs {self._asked} devices, and JAX sees {len(own) * hosts}.",
            )
            require(
                self._asked % hosts == 0,
                f"{hosts} processes cannot share the {self._asked} device(s) of --mesh.",
            )
        else:
            large = own[0].platform == "cpu" and parameters > _MOST_REPLICATED_PARAMETERS
            counts = range(1, 2 if large else len(own) + 1)
            each = max((n for n in counts if not rows or rows % (n * hosts) == 0), default=1)
            sizes = each * hosts, 1, 1
            if each < len(own) and own[0].platform != "cpu":
                log.info(f"Using {each} of {len(own)} devices, to divide {rows} row(s).")
        require(
            not rows or rows % (sizes[0] * sizes[1]) == 0,
            f"The mesh cuts a batch into {sizes[0] * sizes[1]} parts, which does not divide the "
            f"{rows} row(s) of a pass (--batch_size over --accumulate). Change those, or --mesh.",
        )
        numbers = range(hosts) if rows else [jax.process_index()]
        devices = [x for i in numbers for x in jax.local_devices(i, self.platform)[:each]]
        return meshes.mesh_of(devices, sizes)

    def at_its_fastest(self) -> Self:
        """Returns this in bfloat16, if the devices are accelerators with units for it."""
        narrow = dataclasses.replace(self, dtype="bfloat16")
        device = narrow.start()[0]
        is_old = float(getattr(device, "compute_capability", math.inf)) < _FIRST_WITH_BFLOAT16
        return self if device.platform == "cpu" or is_old else narrow

    def counted_devices(self) -> int:
        """Returns the devices for a batch size that is given for each. A CPU counts as one."""
        devices = self.start()
        if self.mesh:
            return math.prod(meshes.parse_mesh(self.mesh)[:2])
        return jax.process_count() * (1 if devices[0].platform == "cpu" else len(devices))

    @property
    def _asked(self) -> int:
        return math.prod(meshes.parse_mesh(self.mesh)) if self.mesh else 0


@contextlib.contextmanager
def explain_out_of_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (jax.errors.JaxRuntimeError, MemoryError, ValueError) as error:
        pattern = "RESOURCE_EXHAUSTED|out of memory"
        if isinstance(error, MemoryError) or re.search(pattern, str(error), re.IGNORECASE):
            raise UserError(f"The device is out of memory. {advice}") from None
        raise


def _cpu_devices() -> int:
    """A device for each core beats one device with a thread for each, at small widths."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_CPU_DEVICES)
