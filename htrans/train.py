"""Trains a sliding-window, memorizing or block-recurrent transformer. The same command resumes.

longloom htrans train --train books/ --workdir runs/books --preset memorizing --minutes 10
"""

import contextlib
import tempfile

from longloom.common.base import settings
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags, merge_flag, run_tool
from longloom.common.base.logs import log
from longloom.common.base.remote import local
from longloom.common.hardware import Hardware
from longloom.common.language.tools import print_next_steps
from longloom.common.loop import Outcome, run_training
from longloom.common.processes import leads
from longloom.common.run_folder import RunFolder
from longloom.common.task import with_implied
from longloom.common.train_flags import print_dry_run, train_flags, with_flags
from longloom.datasets.prepare import is_dataset
from longloom.datasets.splits import open_splits
from longloom.htrans import compat, gin_names, meliad_format, named_datasets
from longloom.htrans.config import FAMILY, HtransConfig
from longloom.htrans.load import load
from longloom.htrans.presets import PRESETS, preset
from longloom.htrans.task import HtransTask
from longloom.tokenize.load import TOKENIZER_FLAG, inherit_tokenizer, load_tokenizer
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
    require(init_from is None or load_dir is None, "Give --init_from or --load_dir, not both.")
    hardware = hardware or Hardware()
    hardware.start()
    with contextlib.ExitStack() as cleanup:
        if load_dir is not None and not (local(load_dir) / "run.json").exists():
            theirs, load_dir = load_dir, cleanup.enter_context(tempfile.TemporaryDirectory())
            meliad_format.import_checkpoint(theirs, load_dir, config, tokenizer)
        source = init_from or load_dir
        splits = open_splits(data, dev, inherit_tokenizer(source, tokenizer), encoding)
        task = HtransTask(config, splits, hardware.dtype, grow_vocabulary)
        return run_training(task, workdir, hardware, source, with_optimizer=load_dir is not None)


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
    if flags.dry_run:
        hardware.start()
        splits = open_splits(
            flags.train, flags.dev, inherit_tokenizer(flags.init_from, tokenizer), flags.encoding
        )
        print_dry_run(HtransTask(config, splits, hardware.dtype, grow_vocabulary), hardware)
        return
    outcome = train(
        config,
        data=flags.train,
        dev=flags.dev,
        workdir=flags.workdir or None,
        tokenizer=tokenizer,
        init_from=flags.init_from,
        load_dir=flags.load_dir or None,
        encoding=flags.encoding,
        hardware=hardware,
        grow_vocabulary=grow_vocabulary,
    )
    if leads():
        print_next_steps(
            FAMILY, outcome, load(outcome.workdir, checkpoint="last", hardware=hardware)
        )


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
