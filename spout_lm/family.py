"""GPTSAN, as the shared drivers see it."""

from longloom.common.base import settings
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags
from longloom.common.base.settings import Settings
from longloom.common.cli.family import Arguments, Family
from longloom.common.training.pretrained import Pretrained
from longloom.datasets.records import SKIP_FLAG
from longloom.spout_lm.compat import flags as compat
from longloom.spout_lm.config import SPOUTS, SpoutConfig
from longloom.spout_lm.load import load
from longloom.spout_lm.presets import PRESETS
from longloom.spout_lm.pretrained import open_pretrained, usual_settings
from longloom.spout_lm.task import SpoutTask
from longloom.tokenize.load import TOKENIZER_FLAGS, tokenizer_from_flags

SPOUT_FLAG = Flag("spout", str, "A class's name or number, uniform (a draw), zeros or none.")
_SETTING_FLAGS = {
    "model.spout": Flag("spout_vector", str, f"One of {', '.join(SPOUTS)}."),
    "data.length": Flag("sequence_length", int, "Ids in a record."),
    "data.mode": Flag("mode", str, "How raw text is cut: lm (default), mlm or hybrid."),
}


def _inherit(source: PathLike) -> tuple[Pretrained, Settings]:
    base = open_pretrained(source)
    return base, {**settings.section(base.settings, "data."), **base.sizes, **usual_settings(base)}


def _arguments(flags: Flags, config: SpoutConfig) -> Arguments:
    tokenizer = tokenizer_from_flags(flags)
    return {"tokenizer": tokenizer, **flags.pick("init_from", "skip_damaged", "encoding")}


SPOUT_LM = Family(
    presets=PRESETS,
    task=SpoutTask,
    load=load,
    float16=True,
    flags=[*TOKENIZER_FLAGS, SKIP_FLAG, compat.FROZEN_FLAG, *compat.FLAGS],
    translate_flags=compat.translate,
    inherit=_inherit,
    setting_flags=_SETTING_FLAGS,
    arguments=_arguments,
)
