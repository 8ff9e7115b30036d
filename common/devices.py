"""Prints the devices that JAX sees, as JSON.

longloom common devices --platform gpu
"""

import json

import jax

from longloom.common.base.flags import Flags, run_tool
from longloom.common.hardware import HARDWARE_FLAGS, Hardware


def main(flags: Flags) -> None:
    hardware = Hardware.from_flags(flags)
    devices = [
        {
            "id": device.id,
            "kind": device.device_kind,
            "memory_bytes": (device.memory_stats() or {}).get("bytes_limit"),
        }
        for device in hardware.build_mesh(parameters=0).devices.flat
    ]
    platform = hardware.start()[0].platform
    print(json.dumps({"jax": jax.__version__, "platform": platform, "devices": devices}))


if __name__ == "__main__":
    run_tool(__doc__, HARDWARE_FLAGS, main)
