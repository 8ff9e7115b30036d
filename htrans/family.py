"""htrans, as the shared drivers see it."""

from longloom.common.base.errors import require
from longloom.common.base.flags import Flag, Flags
from longloom.common.cli.family import GIN_PARAM_FLAG, TEXT_FLAGS, Arguments, Family, text_arguments
from longloom.common.runs.run_folder import RunFolder
from longloom.htrans.compat import flags as compat
from longloom.htrans.compat import gin_names
from longloom.htrans.config import FAMILY, HtransConfig
from longloom.htrans.load import load
from longloom.htrans.presets import PRESETS
from longloom.htrans.task import HtransTask

_SEGMENT_FLAG = Flag("sequence_length", int, "Tokens in a segment: a multiple of model.window.")
_MEMORY_SIZE_FLAG = Flag("memory_size", int, "Pairs in memory. It may exceed the trained size.")


def _arguments(flags: Flags, config: HtransConfig) -> Arguments:
    flags = compat.with_named_dataset(flags, config)
    arguments = text_arguments(flags, config)
    if flags.load_dir:
        return arguments | {"init_from": None, "load_dir": flags.load_dir}
    return arguments


def _load_arguments(flags: Flags) -> Arguments:
    if flags.memory_size is None:
        return {}
    trained = RunFolder(flags.workdir).config(FAMILY, HtransConfig)
    require(trained.model.memory_layers, f"--memory_size: {flags.workdir} has no memory.")
    return {"changes": {"model.memory_size": flags.memory_size}}


HTRANS = Family(
    presets=PRESETS,
    task=HtransTask,
    load=load,
    flags=[*TEXT_FLAGS, *compat.FLAGS],
    translate_flags=compat.translate,
    translate_bindings=gin_names.translate,
    setting_flags={"model.segment": _SEGMENT_FLAG},
    arguments=_arguments,
    load_flags=[GIN_PARAM_FLAG, _MEMORY_SIZE_FLAG],
    load_arguments=_load_arguments,
)
