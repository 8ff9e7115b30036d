"""Proves an installation: trains, resumes and uses every model, and prints the checks as JSON.

longloom common check --platform gpu --dtype bfloat16
"""

import importlib
import sys
import tempfile
import traceback
from pathlib import Path

import jax

from longloom.common.base.errors import require_choice
from longloom.common.base.flags import Flag, Flags, run_tool, write_json
from longloom.common.base.logs import log, quietly
from longloom.common.cli.checking import Row, check_family
from longloom.common.cli.trials import TRIALS
from longloom.common.hardware import HARDWARE_FLAGS, Hardware
from longloom.common.parallel.meshes import describe_mesh

FLAGS = [
    *HARDWARE_FLAGS,
    Flag("only", list, f"One of {', '.join(TRIALS)}. May be repeated. Default: all.", []),
]


def _checks(name: str, hardware: Hardware) -> list[Row]:
    family = getattr(importlib.import_module(f"longloom.{name}.family"), name.upper())
    rows: list[Row] = []
    try:
        with tempfile.TemporaryDirectory() as folder, quietly():
            rows.extend(check_family(family, TRIALS[name], hardware, Path(folder)))
    except Exception as error:  # Whatever breaks is a result, and the other models still run.
        log.error(traceback.format_exc())
        rows.append({"name": "runs", "passed": False, "error": f"{type(error).__name__}: {error}"})
    for row in rows:
        log.info(f"{name} {row['name']}: {'passed' if row['passed'] else 'FAILED'}")
    return [{"family": name, **row} for row in rows]


def main(flags: Flags) -> None:
    for name in flags.only:
        require_choice("--only", name, TRIALS)
    hardware = Hardware.from_flags(flags)
    mesh = hardware.build_mesh(parameters=0)
    checks = [row for name in flags.only or TRIALS for row in _checks(name, hardware)]
    passed = all(row["passed"] for row in checks)
    machine = {"jax": jax.__version__, "platform": hardware.start()[0].platform}
    machine |= {"devices": describe_mesh(mesh), "dtype": hardware.dtype}
    write_json({**machine, "passed": passed, "checks": checks}, indent=2)
    if not passed:
        sys.exit(1)


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
