"""The flags that only text2text-japanese has, as ours."""

from pathlib import Path

from longloom.common.base.flags import Flag, Flags
from longloom.common.base.logs import log

FLAGS = [
    Flag("dataset", str, "text2text-japanese's name for --train."),
    Flag("run_name", str, "text2text-japanese's: train in checkpoint/RUN_NAME."),
    Flag("optim", str, "text2text-japanese's name for --optimizer."),
    Flag("max_train_steps", int, "text2text-japanese's name for --steps; 0 or less for no end."),
]
_PRESET = "original"
_BASE_MODEL, _RUN_NAME = "gpt2ja-medium", "text2text_ja-medium"


def translate(flags: Flags) -> Flags:
    """Returns the flags in our spelling."""
    theirs = flags.given(FLAGS)
    flags = flags.with_aliases(train="dataset", optimizer="optim")
    flags = flags.merged("workdir", flags.run_name and f"checkpoint/{flags.run_name}", "--run_name")
    flags = flags.merged("steps", max(flags.max_train_steps or 0, 0) or None, "--max_train_steps")
    if not theirs or flags.preset is not None:
        return flags
    log.info(f"{theirs[0]} belongs to text2text-japanese, so the preset is `{_PRESET}`.")
    workdir = f"checkpoint/{_RUN_NAME}"
    return flags.with_defaults(preset=_PRESET, workdir=workdir, base_model=Path(_BASE_MODEL))
