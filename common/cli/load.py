"""From flags to a trained model, for every tool that uses one."""

from typing import Any

from longloom.common.base.bindings import read_bindings
from longloom.common.base.errors import require, require_choice
from longloom.common.base.flags import Flag, Flags
from longloom.common.cli.family import Family
from longloom.common.hardware import HARDWARE_FLAGS, Hardware
from longloom.common.language.weights import quantized
from longloom.common.runs.run_folder import RunFolder

CHECKPOINT_FLAG = Flag("checkpoint", str, "best, last or a step.", "best")
QUANTIZE_FLAG = Flag("quantize", str, "int8 rounds a language model's matrices to 8 bits.")


def load_flags(family: Family[Any]) -> list[Flag]:
    workdir = Flag("workdir", str, "The run folder.", required=True)
    return [workdir, CHECKPOINT_FLAG, *HARDWARE_FLAGS, *family.load_flags]


def load_from_flags(family: Family[Any], flags: Flags) -> Any:
    require_choice("--quantize", flags.get("quantize") or "int8", ["int8"])
    hardware = Hardware.from_flags(flags, family.float16)
    arguments = family.load_arguments(flags)
    if flags.get("gin_param"):
        trained = RunFolder(flags.workdir).config(family.name, family.presets.kind)
        bound = family.translate_bindings(read_bindings([], flags.gin_param), trained)
        arguments["changes"] = {**bound, **arguments.get("changes", {})}
    model = family.load(flags.workdir, checkpoint=flags.checkpoint, hardware=hardware, **arguments)
    return quantized(model) if flags.get("quantize") else model


def is_export(flags: Flags) -> bool:
    """Tells the two directions of a `convert` tool apart."""
    require(
        (flags.source is None) != (flags.export is None),
        "Give --source to import, or --export to export.",
    )
    return flags.export is not None
