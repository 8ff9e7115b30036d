"""The flags that only the original trainer has, as ours."""

from typing import Any

from longloom.common.base.errors import require
from longloom.common.base.flags import Flag, Flags, merge_flag
from longloom.common.base.logs import log

FLAGS = [
    Flag("model_dir", str, "The original's name for --workdir."),
    Flag("experiment", str, "The original's: without --model_dir, train in runs/EXPERIMENT."),
    Flag("num_train_steps", int, "The original's name for --steps."),
    Flag("eval_frequency", int, "The original's name for --eval_every."),
    Flag("random_seed", int, "The original's name for --seed."),
    Flag("weight_decay", float, "The original's name for optimizer.weight_decay."),
    Flag("max_length", int, "The original's. It has no effect: no sentence is cut."),
    Flag("num_eval_steps", int, "The original's. It has no effect: all of --dev is scored."),
]
_PRESET = "reference"
_NAMES = {"num_train_steps": "steps", "eval_frequency": "eval_every", "random_seed": "seed"}


def translate(flags: Flags) -> tuple[Flags, dict[str, Any]]:
    """Returns the flags in our spelling, and the settings for which we have no flag."""
    flags, settings = Flags(**vars(flags)), dict[str, Any]()
    theirs = [flag for flag in FLAGS if getattr(flags, flag.name) is not None]
    merge_flag(flags, "workdir", flags.model_dir or None, "--model_dir")
    if flags.experiment and flags.workdir is None:
        flags.workdir = f"runs/{flags.experiment}"
    for name, ours in _NAMES.items():
        merge_flag(flags, ours, getattr(flags, name), f"--{name}")
    if theirs and flags.preset is None:
        log.info(f"--{theirs[0].name} belongs to the original, so the preset is `{_PRESET}`.")
        flags.preset = _PRESET
    if flags.max_length is not None:
        log.info("--max_length has no effect: no sentence is cut.")
    if flags.num_eval_steps not in (None, -1):
        log.info("--num_eval_steps has no effect: all of --dev is scored.")
    if flags.weight_decay is not None:
        settings["optimizer.weight_decay"] = flags.weight_decay
    if flags.preset == _PRESET and flags.learning_rate is not None:
        require(flags.learning_rate > 0, "--learning_rate must be positive.")
        settings["schedule.constant"], flags.learning_rate = flags.learning_rate, None
    return flags, settings
