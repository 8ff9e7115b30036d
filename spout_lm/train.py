"""Trains GPTSAN, a mixture of experts that a spout vector steers. The same command resumes.

longloom spout_lm train --train authors/ --tokenizer ja-swe36k.txt --workdir runs/authors
"""

import functools
from typing import Any

from longloom.common.base import settings
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.base.remote import local
from longloom.common.cli.generate import print_next_steps
from longloom.common.cli.train import read_changes, train_flags, train_or_describe
from longloom.common.hardware import GPU_FLAG, Hardware
from longloom.common.runs.run_folder import default_workdir
from longloom.common.training.loop import Outcome, run_training
from longloom.datasets.records import SKIP_FLAG, open_records
from longloom.datasets.text.opening import default_text
from longloom.spout_lm.compat import flags as compat
from longloom.spout_lm.config import AUTO, FAMILY, SPOUTS, ModelConfig, SpoutConfig
from longloom.spout_lm.load import load
from longloom.spout_lm.presets import PRESETS, preset
from longloom.spout_lm.pretrained import Pretrained, open_pretrained
from longloom.spout_lm.task import SpoutTask
from longloom.tokenize.load import TOKENIZER_FLAGS, tokenizer_from_flags
from longloom.tokenize.plain_ids import PlainIds
from longloom.tokenize.tokenizer import Tokenizer

_SETTING_FLAGS = {
    "model.spout": Flag("spout_vector", str, f"One of {', '.join(SPOUTS)}."),
    "data.length": Flag("sequence_length", int, "Ids in a record."),
    "data.mode": Flag("mode", str, "How raw text is cut: lm (default), mlm or hybrid."),
}
FLAGS = [
    *train_flags(PRESETS),
    *_SETTING_FLAGS.values(),
    *TOKENIZER_FLAGS,
    Flag("ignore_parameters", str, "A JSON list of the TensorFlow names to freeze."),
    SKIP_FLAG,
    GPU_FLAG,
    *compat.FLAGS,
]
_SIZES = (
    *("vocab_size", "context", "width", "heads", "switch_layers", "ext_layers"),
    *("experts", "expert_width", "ext_width", "epsilon"),
)
_RULES = ("released_prefix", "released_positions")


def train(
    config: SpoutConfig,
    *,
    data: PathLike | None = None,
    dev: PathLike | None = None,
    workdir: PathLike | None = None,
    tokenizer: Tokenizer | None = None,
    init_from: PathLike | None = None,
    skip_damaged: bool = False,
    encoding: str = "utf-8",
    hardware: Hardware | None = None,
) -> Outcome:
    """Trains, or resumes. `init_from` brings its sizes, rules and classes."""
    hardware, base = hardware or Hardware(), None
    if init_from is not None:
        base = open_pretrained(init_from)
        config = settings.override(config, _inherited(base, config.model.spout))
    options = {"skip_damaged": skip_damaged, "encoding": encoding}
    task = _task(config, data, dev, tokenizer, base, options, hardware)
    return run_training(task, workdir or default_workdir(task, init_from), hardware)


def _inherited(base: Pretrained, spout: str) -> dict[str, Any]:
    own = base.config
    names = [*_SIZES, *_RULES, *["spout_size"] * (own.model.spout != "none")]
    found = {f"model.{name}": getattr(own.model, name) for name in names}
    spout = own.model.spout if spout == AUTO else spout
    return found | {"model.spout": spout, "classes": own.classes}


def _task(
    config: SpoutConfig,
    data: PathLike | None,
    dev: PathLike | None,
    tokenizer: Tokenizer | None,
    base: Pretrained | None,
    options: dict[str, Any],
    hardware: Hardware,
) -> SpoutTask:
    hardware.start()
    if base:
        tokenizer = base.tokenizer(tokenizer) or PlainIds(config.model.vocab_size)
    records = open_records(
        default_text() if data is None else data,
        tokenizer,
        config.data,
        any_length=config.any_length,
        **options,
    )
    if base and records.tokenizer.has_text:
        base.tokenizer(records.tokenizer.base)
    held_out = None
    if dev is not None:
        held_out = open_records(dev, records.tokenizer.base, records.layout, **options)
    return SpoutTask(config, records, held_out, base, hardware.dtype)


def resolve(flags: Flags) -> tuple[Flags, SpoutConfig, Pretrained | None]:
    flags, changes = compat.translate(flags)
    changes = read_changes(flags, _SETTING_FLAGS, changes)
    if flags.ignore_parameters:
        changes["frozen"] = compat.read_frozen(local(flags.ignore_parameters))
    if flags.init_from is None:
        # The original's vocabulary is the tokenizer's, and it has no spout unless asked.
        usual = {"model.spout": "none", "model.vocab_size": ModelConfig.vocab_size}
        changes = usual | changes if flags.original else changes
        return flags, preset(flags.preset or "default", changes), None
    base = open_pretrained(flags.init_from)
    inherited = _inherited(base, changes.get("model.spout", AUTO))
    for name in (inherited.keys() & changes.keys()) - {f"model.{rule}" for rule in _RULES}:
        own = inherited[name]
        require(changes[name] == own, f"{name} is {own} in {flags.init_from}, not {changes[name]}.")
    layout = {name: value for name, value in base.settings.items() if name.startswith("data.")}
    layout["any_length"] = "data.length" not in changes
    return flags, preset(flags.preset or "default", layout | inherited | changes), base


def main(flags: Flags) -> None:
    flags, config, base = resolve(flags)
    hardware, tokenizer = Hardware.from_flags(flags, float16=True), tokenizer_from_flags(flags)
    options = {"skip_damaged": flags.skip_damaged, "encoding": flags.encoding}
    task = _task(config, flags.train, flags.dev, tokenizer, base, options, hardware)
    flags.workdir = flags.workdir or default_workdir(task, flags.init_from)
    conclude = functools.partial(print_next_steps, FAMILY, load, hardware)
    train_or_describe(task, hardware, flags, conclude)


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
