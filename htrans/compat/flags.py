"""Meliad's command line. gin_names.py has its bindings, and configs/ its config files."""

from collections.abc import Sequence
from pathlib import Path

from longloom.common.base import settings
from longloom.common.base.bindings import Binding, read_bindings
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags
from longloom.common.base.resources import packaged
from longloom.htrans.config import QUIRKS, HtransConfig

SEARCH_FLAG = Flag("gin_search_paths", str, "Folders with gin files, separated by commas.")
FLAGS = [
    SEARCH_FLAG,
    Flag("load_dir", str, "A run or a Meliad checkpoint to go on from, with optimizer and step."),
    Flag("num_steps", int, "Meliad's name for --steps."),
    Flag("default_data_dir", str, "The folder that holds enwik8/ or pg19/."),
]
BASE = "base_htrans.gin"

# What Meliad does without being told to.
_MELIAD = {
    "model.quirks": QUIRKS,
    "model.layout": "dual",
    "model.feedback": True,
    "training.seed": 42,
    "optimizer.epsilon": 1e-8,
    "optimizer.decay_all": True,
}


def meliad_defaults() -> HtransConfig:
    return settings.override(HtransConfig(), _MELIAD)


def read(
    files: Sequence[PathLike], parameters: Sequence[str], search_paths: str | None = None
) -> dict[str, Binding]:
    """Reads bindings, looking for files where the user says and then among our own."""
    search = [Path(path) for path in (search_paths or "").split(",") if path]
    ours = packaged("htrans/compat/configs")
    # A command that was typed in Meliad's checkout may name its files by their whole path.
    names = [
        str(f) if Path(f).exists() else str(f).rpartition("transformer/configs/")[2] for f in files
    ]
    return read_bindings(names, parameters, [*search, ours])


def is_meliad(flags: Flags) -> str | None:
    """Returns the flag or binding that marks a command as one of Meliad's, if there is one."""
    if flags.preset is not None:
        return None
    theirs = [f"--{flag.name}" for flag in FLAGS if getattr(flags, flag.name) is not None]
    ours = settings.flatten(HtransConfig())
    bindings = read(flags.gin_file, flags.gin_param, flags.gin_search_paths)
    sections = {name.partition(".")[0] for name in ours}
    theirs += [
        name for name in bindings if name.partition(".")[0] not in sections and name != name.lower()
    ]
    return next(iter(theirs), None)
