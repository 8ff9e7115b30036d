"""The tagger, as the shared drivers see it."""

import dataclasses

from longloom.common.base import settings
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags, write_result
from longloom.common.base.settings import Settings
from longloom.common.cli.family import Arguments, Family
from longloom.common.cli.train import best_evaluation, next_command
from longloom.common.training.loop import Outcome
from longloom.common.training.pretrained import Pretrained, open_run
from longloom.tagger.compat import flags as compat
from longloom.tagger.config import FAMILY, TaggerConfig
from longloom.tagger.load import load
from longloom.tagger.prediction import ROWS
from longloom.tagger.presets import PRESETS
from longloom.tagger.scores.dev import DEV_METRICS
from longloom.tagger.task import TaggingTask

_ENCODER_FLAG = Flag("encoder", str, "A BERT or XLM-R to add, frozen: a Hub name or a folder.")
_REGULARIZERS = ("model.dropout", "model.word_dropout", "model.label_smoothing")
_PARTS = ("model.lemmas", "model.parser", "model.tokenizer")
_SIZES = ("model.context", "model.width", "model.layers", "model.spelling", *_PARTS)


def _inherit(source: PathLike) -> tuple[Pretrained, Settings]:
    """The weights bring their shape. How to train is the preset's, as it depends on the data."""
    run = open_run(PRESETS, source)
    shape = settings.section(run.settings, "model.", "data.most_forms")
    shape = {name: value for name, value in shape.items() if name not in _REGULARIZERS}
    sizes = {name: value for name, value in shape.items() if name in _SIZES}
    return dataclasses.replace(run, sizes=sizes), shape


def _arguments(flags: Flags, config: TaggerConfig) -> Arguments:
    require(flags.train, "--train is required: a CoNLL-U file, a folder of them or a quoted glob.")
    if flags.init_from:
        wanted, kept = map(settings.flatten, (PRESETS.config(flags.preset or "default"), config))
        missing = [name for name in _PARTS if wanted[name] and not kept[name]]
        require(
            not missing,
            f"{flags.init_from} lacks {', '.join(missing)} of --preset {flags.preset}, and "
            "--init_from cannot add parts. Leave one of the two flags out.",
        )
    return flags.pick("init_from", "encoding")


def _print_best(outcome: Outcome) -> None:
    step, best = best_evaluation(outcome)
    shown = (f"{name} {best[name]:.2f}" for name in DEV_METRICS if name in best)
    data = "Held out" if outcome.held_out else "On the training data"
    write_result(f"{data} at step {step}, the best: {', '.join(shown)}\n")
    write_result(next_command(FAMILY, "tag", outcome, "--input text.txt"))


TAGGER = Family(
    presets=PRESETS,
    task=TaggingTask,
    load=load,
    flags=compat.FLAGS,
    translate_flags=compat.translate,
    inherit=_inherit,
    setting_flags={"model.encoder": _ENCODER_FLAG},
    arguments=_arguments,
    conclude=_print_best,
    load_flags=[Flag("batch_size", int, "Rows of 128 words that are tagged at a time.", ROWS)],
    load_arguments=lambda flags: flags.pick("batch_size"),
)
