"""The flags that only the original trainer has, as ours."""

from pathlib import Path

from longloom.common.base.flags import Flag, Flags, merge_flag
from longloom.common.base.logs import log

FLAGS = [
    Flag("dataset", str, "The original's name for --train."),
    Flag("run_name", str, "The original's: train in checkpoint/RUN_NAME."),
    Flag("optim", str, "The original's name for --optimizer."),
    Flag("max_train_steps", int, "The original's name for --steps; 0 or less for no end."),
]
_PRESET = "original"
_BASE_MODEL, _RUN_NAME = "gpt2ja-medium", "text2text_ja-medium"


def translate(flags: Flags) -> Flags:
    """Returns the flags in our spelling."""
    flags = Flags(**vars(flags))
    theirs = [f"--{flag.name}" for flag in FLAGS if getattr(flags, flag.name) is not None]
    merge_flag(flags, "train", flags.dataset, "--dataset")
    merge_flag(flags, "workdir", flags.run_name and f"checkpoint/{flags.run_name}", "--run_name")
    merge_flag(flags, "optimizer", flags.optim, "--optim")
    merge_flag(flags, "steps", max(flags.max_train_steps or 0, 0) or None, "--max_train_steps")
    if theirs and flags.preset is None:
        log.info(f"{theirs[0]} belongs to the original trainer, so the preset is `{_PRESET}`.")
        flags.preset, flags.workdir = _PRESET, flags.workdir or f"checkpoint/{_RUN_NAME}"
        flags.base_model = flags.base_model or flags.init_from or Path(_BASE_MODEL)
    return flags
