"""Loads an htrans model from its run folder."""

from collections.abc import Mapping
from typing import Any

from longloom.common.base import settings
from longloom.common.base.bindings import read_bindings
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags
from longloom.common.hardware import Hardware
from longloom.common.language.loading import load_checkpoint
from longloom.common.language.network import LanguageModel
from longloom.common.runs.run_folder import RunFolder
from longloom.htrans.compat import gin_names
from longloom.htrans.config import FAMILY, HtransConfig, ModelConfig
from longloom.htrans.model import abstract_model

MEMORY_SIZE_FLAG = Flag("memory_size", int, "Pairs in memory. It may exceed the trained size.")


def load(
    workdir: PathLike,
    *,
    checkpoint: str | int = "best",
    changes: Mapping[str, Any] | None = None,
    hardware: Hardware | None = None,
) -> LanguageModel:
    """Loads a checkpoint. `changes` may set what the weights allow, such as `model.memory_size`."""
    hardware, folder = hardware or Hardware(), RunFolder(workdir)
    config = settings.override(folder.config(FAMILY, HtransConfig), changes or {}).model
    hardware.start()
    model = abstract_model(config, hardware.dtype)
    return load_checkpoint(folder, checkpoint, model, hardware, **reading_habits(config))


def reading_habits(config: ModelConfig) -> dict[str, Any]:
    """Returns the fields of a `LanguageModel` that tell the sampler how this one reads."""
    return {
        "trained_length": None,
        "position_limit": 2**31 - 1,
        "start_token": "no_start_token" not in config.quirks,
        "prefill_length": config.segment,
    }


def load_from_flags(flags: Flags) -> LanguageModel:
    hardware = Hardware.from_flags(flags)
    trained = RunFolder(flags.workdir).config(FAMILY, HtransConfig)
    changes = gin_names.translate(read_bindings([], flags.gin_param), trained).changes
    if flags.memory_size is not None:
        require(trained.model.memory_layers, f"--memory_size: {flags.workdir} has no memory.")
        changes["model.memory_size"] = flags.memory_size
    return load(flags.workdir, checkpoint=flags.checkpoint, changes=changes, hardware=hardware)
