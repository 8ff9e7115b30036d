"""The flags of the script trax-reformer, as ours. gin_names.py translates its bindings."""

from typing import Any

from longloom.common.base.bindings import read_bindings
from longloom.common.base.errors import require
from longloom.common.base.flags import Flag, Flags
from longloom.common.base.logs import log
from longloom.common.base.settings import Settings, section
from longloom.reformer.compat.gin_names import MODEL_CLASSES
from longloom.reformer.presets import PRESETS

FLAGS = [
    Flag("data_folder", str, "The Trax script's name for --train."),
    Flag("model_folder", str, "The Trax script's name for --workdir."),
    Flag("steps_per_epoch", int, "The Trax script's: steps between evaluations and checkpoints."),
    Flag("epochs", int, "The Trax script's: train for this many times --steps_per_epoch."),
    Flag(
        "multi_factor_schedule", bool, "The Trax script's: warm up and decay, not a constant rate."
    ),
    Flag("tpu", bool, "The Trax script's name for --platform tpu."),
]
_PRESET = "base"


def translate(flags: Flags) -> tuple[Flags, Settings]:
    """Returns the flags in our spelling, and the settings that the script's flags imply."""
    theirs = flags.given(FLAGS)
    flags = flags.with_aliases(train="data_folder", workdir="model_folder")
    flags = flags.merged("platform", "tpu" if flags.tpu else None, "--tpu")
    as_script = bool(theirs) and flags.preset is None
    if flags.preset is None and (theirs or _has_trax_file(flags)):
        cause = theirs[0] if theirs else flags.gin_file[0]
        log.info(f"{cause} belongs to the Trax script, so the preset is `{_PRESET}`.")
        flags = flags.replace(preset=_PRESET)
    if as_script:
        flags = flags.with_defaults(train="sample_data", workdir="model")
    flags, periods = _epochs(flags, as_script)
    return flags, periods | _schedule(flags, as_script)


def _has_trax_file(flags: Flags) -> bool:
    bindings = read_bindings(flags.gin_file, flags.gin_param)
    return bool(flags.gin_file) and any(name.startswith(MODEL_CLASSES) for name in bindings)


def _epochs(flags: Flags, as_script: bool) -> tuple[Flags, dict[str, Any]]:
    for name, count in flags.pick("epochs", "steps_per_epoch").items():
        require(count is None or count >= 1, f"--{name} {count} must be at least 1.")
    if not (as_script or flags.epochs or flags.steps_per_epoch):
        return flags, {}
    epoch = flags.steps_per_epoch or 100
    if flags.epochs:
        flags = flags.merged("steps", flags.epochs * epoch, "--epochs times --steps_per_epoch")
    return flags.with_aliases(eval_every="steps_per_epoch"), {
        "training.steps": 10 * epoch,
        "training.eval_every": epoch,
        "training.save_every": epoch,
    }


def _schedule(flags: Flags, as_script: bool) -> dict[str, Any]:
    if flags.multi_factor_schedule:
        return {"schedule.learning_rate": None, **section(PRESETS[_PRESET], "schedule.")}
    return {"schedule.factors": "constant", "schedule.constant": 1e-4} if as_script else {}
