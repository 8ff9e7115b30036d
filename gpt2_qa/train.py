"""Trains GPT-2 to answer questions, from a base model or from scratch. The same command resumes.

longloom gpt2_qa train --base_model distilbert/distilgpt2 --train faq.csv --workdir runs/faq
"""

from longloom.common.base import settings
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags, merge_flag, run_tool
from longloom.common.cli.train import next_command, read_changes, train_flags, train_or_describe
from longloom.common.hardware import GPU_FLAG, Hardware
from longloom.common.training.loop import Outcome, run_training
from longloom.datasets.pairs import open_pairs
from longloom.datasets.qa.files import READING_FLAGS, PairReading
from longloom.datasets.store.prepare import is_dataset
from longloom.gpt2_qa.base_model import BaseModel, open_base_model
from longloom.gpt2_qa.compat import flags as compat
from longloom.gpt2_qa.config import FAMILY, Gpt2Config
from longloom.gpt2_qa.presets import PRESETS, preset
from longloom.gpt2_qa.task import PairTask
from longloom.tokenize.load import (
    READ_TAGS_FLAG,
    TOKENIZER_FLAGS,
    load_tokenizer,
    tokenizer_from_flags,
)
from longloom.tokenize.tokenizer import Tokenizer

_SETTING_FLAGS = {
    "data.direction": Flag("train_type", str, "QtoA (default), or AtoQ to write the questions."),
    "data.answer_tokens": Flag(
        "max_answer_len", int, "The most tokens of an answer. Default: 160."
    ),
    "model.lora_rank": Flag("lora_rank", int, "Freeze the model, and train adapters of this rank."),
    "schedule.warmup_steps": Flag("warmup_steps", int, "Steps over which the rate rises."),
}
FLAGS = [
    Flag("base_model", str, "A Hub name, a Hugging Face or TensorFlow folder, or a run."),
    *train_flags(PRESETS),
    *_SETTING_FLAGS.values(),
    *TOKENIZER_FLAGS,
    READ_TAGS_FLAG,
    *READING_FLAGS,
    GPU_FLAG,
    *compat.FLAGS,
]


def train(
    config: Gpt2Config,
    *,
    data: PathLike,
    dev: PathLike | None = None,
    workdir: PathLike | None = None,
    tokenizer: Tokenizer | None = None,
    base_model: PathLike | None = None,
    reading: PairReading | None = None,
    hardware: Hardware | None = None,
) -> Outcome:
    """Trains, or resumes, until the config's budget is spent. A base model brings its sizes."""
    hardware = hardware or Hardware()
    base = None if base_model is None else open_base_model(base_model)
    task = _task(config, data, dev, tokenizer, base, reading, hardware)
    return run_training(task, workdir, hardware)


def _task(
    config: Gpt2Config,
    data: PathLike,
    dev: PathLike | None,
    tokenizer: Tokenizer | None,
    base: BaseModel | None,
    reading: PairReading | None,
    hardware: Hardware,
) -> PairTask:
    hardware.start()
    require(base or not config.model.lora_rank, "--lora_rank adapts a model: give --base_model.")
    if base:
        stored = is_dataset(data) and not base.tokenizer_name
        tokenizer = base.tokenizer(tokenizer or (load_tokenizer(data) if stored else None))
    stores = [(data, open_pairs(data, tokenizer, reading))]
    tokenizer = tokenizer or stores[0][1].shards.tokenizer
    stores += [] if dev is None else [(dev, open_pairs(dev, tokenizer, reading))]
    sizes = {"model.vocab_size": max(config.model.vocab_size, tokenizer.vocab_size)}
    sizes |= {k: v for k, v in (base.settings if base else {}).items() if k.startswith("model.")}
    return PairTask(
        settings.override(config, sizes | {"data.plain": False}), stores, base, hardware
    )


def _config(flags: Flags, base: BaseModel | None) -> Gpt2Config:
    changes = read_changes(flags, _SETTING_FLAGS, {})
    own = base.settings if base else {}
    for name in (name for name in own if name.startswith("model.") and name in changes):
        require(changes[name] == own[name], f"{name} is {own[name]} in {flags.base_model}.")
    usual = "lora" if changes.get("model.lora_rank") else "fine_tune" if base else "default"
    return preset(flags.preset or usual, own | changes)


def _print_loss(outcome: Outcome) -> None:
    print(f"Held-out loss: {outcome.dev['loss']:.3f}")
    print(next_command(FAMILY, "generate", outcome, "--prompt 'Your question'"), end="")


def main(flags: Flags) -> None:
    flags = compat.translate(flags)
    merge_flag(flags, "base_model", flags.init_from, "--init_from")
    require(flags.train, "--train is required: a table of questions and answers, or a dataset.")
    hardware = Hardware.from_flags(flags)
    base = None if flags.base_model is None else open_base_model(flags.base_model)
    if base and flags.tokenizer is None and (flags.emoji or flags.clean or flags.read_tags):
        flags.tokenizer = base.tokenizer_name
    tokenizer, reading = tokenizer_from_flags(flags), PairReading.from_flags(flags)
    task = _task(_config(flags, base), flags.train, flags.dev, tokenizer, base, reading, hardware)
    train_or_describe(task, hardware, flags, _print_loss)


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
