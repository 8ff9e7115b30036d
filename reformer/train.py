"""Trains a Reformer language model on your text. The same command again resumes.

longloom reformer train --train books/ --workdir runs/books --minutes 10
"""

import functools

from longloom.common.base import settings
from longloom.common.base.bindings import read_bindings
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.cli.generate import print_next_steps
from longloom.common.cli.train import train_flags, train_or_describe, with_flags
from longloom.common.hardware import Hardware
from longloom.common.language.task import open_text
from longloom.common.runs.run_folder import RunFolder
from longloom.common.training.loop import Outcome, run_training
from longloom.common.training.task import with_implied
from longloom.reformer.compat import flags as compat
from longloom.reformer.compat import gin_names
from longloom.reformer.config import FAMILY, ReformerConfig
from longloom.reformer.load import load
from longloom.reformer.presets import PRESETS, preset
from longloom.reformer.task import ReformerTask
from longloom.tokenize.load import TOKENIZER_FLAG, load_tokenizer
from longloom.tokenize.tokenizer import Tokenizer

FLAGS = [
    *train_flags(PRESETS),
    TOKENIZER_FLAG,
    Flag("sequence_length", int, "Tokens in a row."),
    *compat.FLAGS,
]


def train(
    config: ReformerConfig,
    *,
    data: PathLike | None = None,
    dev: PathLike | None = None,
    workdir: PathLike | None = None,
    tokenizer: Tokenizer | None = None,
    init_from: PathLike | None = None,
    encoding: str = "utf-8",
    hardware: Hardware | None = None,
    grow_vocabulary: bool = True,
) -> Outcome:
    """Trains, or resumes, until the config's budget is spent."""
    hardware = hardware or Hardware()
    splits = open_text(data, dev, tokenizer, init_from, encoding, hardware)
    task = ReformerTask(config, splits, hardware.dtype, grow_vocabulary)
    return run_training(task, workdir, hardware, init_from)


def resolve(flags: Flags) -> tuple[Flags, ReformerConfig, bool]:
    """Returns the flags in our spelling, the config, and whether its vocabulary may grow."""
    bindings = read_bindings(flags.gin_file, flags.gin_param)
    flags, implied = compat.translate(flags, bindings)
    if flags.init_from is not None and flags.preset is None:
        start = RunFolder(flags.init_from).config(FAMILY, ReformerConfig)
    else:
        start = preset(flags.preset or "default")
    bound = gin_names.translate(bindings, start, flags.sequence_length)
    changes = with_flags(with_implied(implied) | with_implied(bound), flags)
    return flags, settings.override(start, changes), "model.vocab_size" not in changes


def main(flags: Flags) -> None:
    flags, config, grow_vocabulary = resolve(flags)
    hardware = Hardware.from_flags(flags)
    tokenizer = load_tokenizer(flags.tokenizer) if flags.tokenizer else None
    splits = open_text(flags.train, flags.dev, tokenizer, flags.init_from, flags.encoding, hardware)
    task = ReformerTask(config, splits, hardware.dtype, grow_vocabulary)
    conclude = functools.partial(print_next_steps, FAMILY, load, hardware)
    train_or_describe(task, hardware, flags, conclude, flags.init_from)


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
