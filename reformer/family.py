"""Reformer, as the shared drivers see it."""

from longloom.common.base.flags import Flag
from longloom.common.cli.family import TEXT_FLAGS, Family
from longloom.reformer.compat import flags as compat
from longloom.reformer.compat import gin_names
from longloom.reformer.load import load
from longloom.reformer.presets import PRESETS
from longloom.reformer.task import ReformerTask

REFORMER = Family(
    presets=PRESETS,
    task=ReformerTask,
    load=load,
    flags=[*TEXT_FLAGS, *compat.FLAGS],
    translate_flags=compat.translate,
    translate_bindings=gin_names.translate,
    setting_flags={"data.sequence_length": Flag("sequence_length", int, "Tokens in a row.")},
)
