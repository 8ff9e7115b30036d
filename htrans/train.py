"""Trains a sliding-window, memorizing or block-recurrent transformer. The same command resumes.

longloom htrans train --train books/ --workdir runs/books --preset memorizing --minutes 10
"""

import contextlib
import functools
import tempfile
from collections.abc import Iterator

from longloom.common.base import settings
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags, merge_flag, run_tool
from longloom.common.base.logs import log
from longloom.common.base.remote import local
from longloom.common.cli.generate import print_next_steps
from longloom.common.cli.train import train_flags, train_or_describe, with_flags
from longloom.common.hardware import Hardware
from longloom.common.language.task import open_text
from longloom.common.runs.run_folder import RunFolder
from longloom.common.training.loop import Outcome, run_training
from longloom.common.training.task import with_implied
from longloom.datasets.store.prepare import is_dataset
from longloom.htrans.compat import flags as compat
from longloom.htrans.compat import gin_names, meliad_format, named_datasets
from longloom.htrans.config import FAMILY, HtransConfig
from longloom.htrans.load import load
from longloom.htrans.presets import PRESETS, preset
from longloom.htrans.task import HtransTask
from longloom.tokenize.load import TOKENIZER_FLAG, load_tokenizer
from longloom.tokenize.tokenizer import Tokenizer

FLAGS = [
    *train_flags(PRESETS),
    TOKENIZER_FLAG,
    Flag("sequence_length", int, "Tokens in a segment: a multiple of model.window."),
    *compat.FLAGS,
]


def train(
    config: HtransConfig,
    *,
    data: PathLike | None = None,
    dev: PathLike | None = None,
    workdir: PathLike | None = None,
    tokenizer: Tokenizer | None = None,
    init_from: PathLike | None = None,
    load_dir: PathLike | None = None,
    encoding: str = "utf-8",
    hardware: Hardware | None = None,
    grow_vocabulary: bool = True,
) -> Outcome:
    """Trains, or resumes. `load_dir` is like `init_from`, with the optimizer and the step too."""
    hardware = hardware or Hardware()
    with _earlier_run(init_from, load_dir, config, tokenizer, hardware) as source:
        splits = open_text(data, dev, tokenizer, source, encoding, hardware)
        task = HtransTask(config, splits, hardware.dtype, grow_vocabulary)
        return run_training(task, workdir, hardware, source, with_optimizer=load_dir is not None)


@contextlib.contextmanager
def _earlier_run(
    init_from: PathLike | None,
    load_dir: PathLike | None,
    config: HtransConfig,
    tokenizer: Tokenizer | None,
    hardware: Hardware,
) -> Iterator[PathLike | None]:
    """Gives the run folder to start from. A checkpoint of Meliad's becomes a temporary one."""
    require(init_from is None or load_dir is None, "Give --init_from or --load_dir, not both.")
    if load_dir is None or (local(load_dir) / "run.json").exists():
        yield init_from or load_dir
        return
    hardware.start()
    with tempfile.TemporaryDirectory() as folder:
        meliad_format.import_checkpoint(load_dir, folder, config, tokenizer)
        yield folder


def resolve(flags: Flags) -> tuple[Flags, HtransConfig, bool]:
    """Returns the flags, filled in from gin, the config, and whether its vocabulary may grow."""
    flags = Flags(**vars(flags))
    merge_flag(flags, "steps", flags.num_steps, "--num_steps")
    source = flags.init_from or flags.load_dir
    from_run = source and not flags.gin_file and (local(source) / "run.json").exists()
    meliad = None if from_run else compat.is_meliad(flags)
    if meliad:
        log.info(f"{meliad} is Meliad's, so the run starts from Meliad's defaults and quirks.")
        start, flags.gin_file = compat.meliad_defaults(), flags.gin_file or [compat.BASE]
    elif source and flags.preset is None:
        start = RunFolder(source).config(FAMILY, HtransConfig)
    else:
        start = preset(flags.preset or "default")
    bound = gin_names.translate(
        compat.read(flags.gin_file, flags.gin_param, flags.gin_search_paths), start
    )
    flags.dtype = flags.dtype or bound.dtype
    flags.mesh = flags.mesh or ("data=1" if bound.one_device else None)
    changes = dict(bound.changes)
    if bound.rows_per_device is not None:
        devices = Hardware.from_flags(flags).counted_devices()
        changes.setdefault("training.batch_size", bound.rows_per_device * devices)
    if flags.sequence_length is not None:
        changes["model.segment"] = flags.sequence_length
    config = settings.override(start, with_flags(with_implied(changes), flags))
    if flags.train is None:
        directory = flags.default_data_dir or bound.data_directory
        flags.train, dev = named_datasets.sources(config, directory)
        flags.dev = flags.dev or dev
    if meliad and not (flags.tokenizer or source or is_dataset(flags.train)):
        flags.tokenizer = named_datasets.tokenizer_name(config)
    return flags, config, "model.vocab_size" not in changes


def main(flags: Flags) -> None:
    flags, config, grow_vocabulary = resolve(flags)
    hardware = Hardware.from_flags(flags)
    tokenizer = load_tokenizer(flags.tokenizer) if flags.tokenizer else None
    load_dir = flags.load_dir or None
    with _earlier_run(flags.init_from, load_dir, config, tokenizer, hardware) as source:
        splits = open_text(flags.train, flags.dev, tokenizer, source, flags.encoding, hardware)
        task = HtransTask(config, splits, hardware.dtype, grow_vocabulary)
        conclude = functools.partial(print_next_steps, FAMILY, load, hardware)
        train_or_describe(task, hardware, flags, conclude, source, load_dir is not None)


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
