"""The flags of the original trainer, as ours. gin_names.py does the same for its bindings."""

from collections.abc import Mapping
from typing import Any

from longloom.common.base.bindings import Binding
from longloom.common.base.errors import require
from longloom.common.base.flags import Flag, Flags, merge_flag
from longloom.common.base.logs import log
from longloom.reformer.compat.gin_names import MODEL_CLASSES
from longloom.reformer.presets import PRESETS

FLAGS = [
    Flag("data_folder", str, "The original's name for --train."),
    Flag("model_folder", str, "The original's name for --workdir."),
    Flag("steps_per_epoch", int, "The original's: steps between evaluations and checkpoints."),
    Flag("epochs", int, "The original's: train for this many times --steps_per_epoch."),
    Flag("multi_factor_schedule", bool, "The original's: warm up and decay, not a constant rate."),
    Flag("tpu", bool, "The original's name for --platform tpu."),
]
_PRESET = "base"


def translate(flags: Flags, bindings: Mapping[str, Binding]) -> tuple[Flags, dict[str, Any]]:
    """Returns the flags in our spelling, and the settings that the original's flags imply."""
    flags = Flags(**vars(flags))
    theirs = [f"--{flag.name}" for flag in FLAGS if getattr(flags, flag.name) is not None]
    their_file = flags.gin_file and any(name.startswith(MODEL_CLASSES) for name in bindings)
    merge_flag(flags, "train", flags.data_folder, "--data_folder")
    merge_flag(flags, "workdir", flags.model_folder, "--model_folder")
    merge_flag(flags, "platform", "tpu" if flags.tpu else None, "--tpu")
    original = bool(theirs) and flags.preset is None
    if flags.preset is None and (theirs or their_file):
        cause = theirs[0] if theirs else flags.gin_file[0]
        log.info(f"{cause} belongs to the original trainer, so the preset is `{_PRESET}`.")
        flags.preset = _PRESET
    if original:
        flags.train, flags.workdir = flags.train or "sample_data", flags.workdir or "model"
    return flags, _epochs(flags, original) | _schedule(flags, original)


def _epochs(flags: Flags, original: bool) -> dict[str, Any]:
    for name in ("epochs", "steps_per_epoch"):
        count = getattr(flags, name)
        require(count is None or count >= 1, f"--{name} {count} must be at least 1.")
    if not (original or flags.epochs or flags.steps_per_epoch):
        return {}
    epoch = flags.steps_per_epoch or 100
    if flags.epochs:
        merge_flag(flags, "steps", flags.epochs * epoch, "--epochs times --steps_per_epoch")
    merge_flag(flags, "eval_every", flags.steps_per_epoch, "--steps_per_epoch")
    return {
        "training.steps": 10 * epoch,
        "training.eval_every": epoch,
        "training.save_every": epoch,
    }


def _schedule(flags: Flags, original: bool) -> dict[str, Any]:
    if flags.multi_factor_schedule:
        theirs = {name: x for name, x in PRESETS[_PRESET].items() if name.startswith("schedule.")}
        return {"schedule.learning_rate": None, **theirs}
    return {"schedule.factors": "constant", "schedule.constant": 1e-4} if original else {}
