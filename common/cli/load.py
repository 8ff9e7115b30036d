"""From flags to a trained model, for every tool that uses one."""

from typing import Any

from longloom.common.base.bindings import read_bindings
from longloom.common.base.errors import require
from longloom.common.base.flags import Flag, Flags
from longloom.common.cli.family import Family
from longloom.common.hardware import HARDWARE_FLAGS, Hardware
from longloom.common.runs.run_folder import RunFolder

CHECKPOINT_FLAG = Flag("checkpoint", str, "best, last or a step.", "best")


def load_flags(family: Family[Any]) -> list[Flag]:
    workdir = Flag("workdir", str, "The run folder.", required=True)
    return [workdir, CHECKPOINT_FLAG, *HARDWARE_FLAGS, *family.load_flags]


def load_from_flags(family: Family[Any], flags: Flags) -> Any:
    hardware = Hardware.from_flags(flags, family.float16)
    arguments = family.load_arguments(flags)
    if flags.get("gin_param"):
        trained = RunFolder(flags.workdir).config(family.name, family.presets.kind)
        bound = family.translate_bindings(read_bindings([], flags.gin_param), trained)
        arguments["changes"] = {**bound, **arguments.get("changes", {})}
    return family.load(flags.workdir, checkpoint=flags.checkpoint, hardware=hardware, **arguments)


def is_export(flags: Flags) -> bool:
    """Tells the two directions of a `convert` tool apart."""
    require(
        (flags.source is None) != (flags.export is None),
        "Give --source to import, or --export to export.",
    )
    return flags.export is not None
