"""Meliad's command line. gin_names.py has its bindings, and configs/ its config files."""

import re
from collections.abc import Sequence
from pathlib import Path

from longloom.common.base import settings
from longloom.common.base.bindings import read_bindings
from longloom.common.base.buckets import locate
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags
from longloom.common.base.logs import log
from longloom.common.base.resources import packaged
from longloom.common.base.settings import Settings
from longloom.common.hardware import Hardware
from longloom.datasets.store.prepare import is_dataset
from longloom.htrans.compat import gin_names, named_datasets
from longloom.htrans.config import HtransConfig

SEARCH_FLAG = Flag("gin_search_paths", str, "Folders with gin files, separated by commas.")
FLAGS = [
    SEARCH_FLAG,
    Flag("load_dir", str, "A run or a Meliad checkpoint to go on from, with optimizer and step."),
    Flag("num_steps", int, "Meliad's name for --steps."),
    Flag("default_data_dir", str, "The folder that holds enwik8/ or pg19/."),
]
BASE = "base_htrans.gin"
PRESET = "meliad"
# A command that was typed in a checkout, Meliad's or ours, may name a file by its whole path.
_CHECKOUT_PATH = re.compile(r".*(transformer|htrans)/configs/")


def translate(flags: Flags) -> tuple[Flags, Settings]:
    """Returns the flags, with what Meliad binds in gin but we take from flags."""
    require(not (flags.init_from and flags.load_dir), "Give --init_from or --load_dir, not both.")
    flags = flags.with_aliases(steps="num_steps")
    if flags.load_dir and _is_run(flags.load_dir):
        flags = flags.replace(init_from=flags.load_dir)  # It brings its settings alike.
    flags = flags.replace(gin_file=short_names(flags.gin_file))
    flags = flags.replace(gin_folders=folders(flags.gin_search_paths))
    cause = _meliads_mark(flags)
    if cause:
        log.info(f"{cause} is Meliad's, so the run starts from Meliad's defaults and quirks.")
        flags = flags.replace(preset=PRESET)
    if flags.preset == PRESET:
        flags = flags.with_defaults(gin_file=[BASE])
    bound = gin_names.flag_values(read_bindings(flags.gin_file, flags.gin_param, flags.gin_folders))
    flags = flags.with_defaults(
        dtype=bound.dtype, mesh=bound.mesh, default_data_dir=bound.data_directory
    )
    if bound.rows_per_device is None:
        return flags, {}
    devices = Hardware.from_flags(flags).counted_devices()
    return flags, {"training.batch_size": bound.rows_per_device * devices}


def with_named_dataset(flags: Flags, config: HtransConfig) -> Flags:
    """Fills in the files and the tokenizer that `data.dataset` stands for."""
    if flags.train is None:
        train, dev = named_datasets.sources(config, flags.default_data_dir)
        flags = flags.with_defaults(train=train, dev=dev)
    has_tokenizer = flags.tokenizer or flags.init_from or flags.load_dir or is_dataset(flags.train)
    if flags.preset == PRESET and not has_tokenizer:
        return flags.replace(tokenizer=named_datasets.tokenizer_name(config))
    return flags


def short_names(files: Sequence[PathLike]) -> list[str]:
    return [str(x) if Path(x).exists() else _CHECKOUT_PATH.sub("", str(x)) for x in files]


def folders(search_paths: str | None) -> list[Path]:
    """Files are looked for where the user says, and then among our own."""
    users = [Path(path) for path in (search_paths or "").split(",") if path]
    return [*users, packaged("htrans/compat/configs")]


def _is_run(path: PathLike) -> bool:
    return (locate(path) / "run.json").exists()


def _meliads_mark(flags: Flags) -> str | None:
    """Returns the flag or binding that marks a command as one of Meliad's, if there is one."""
    has_own_settings = flags.init_from and not flags.gin_file and _is_run(flags.init_from)
    if flags.preset is not None or has_own_settings:
        return None
    sections = {name.partition(".")[0] for name in settings.flatten(HtransConfig())}
    bindings = [
        name
        for name in read_bindings(flags.gin_file, flags.gin_param, flags.gin_folders)
        if name.partition(".")[0] not in sections and name != name.lower()
    ]
    return next(iter(flags.given(FLAGS) + bindings), None)
