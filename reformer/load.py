"""Loads a Reformer from its run folder."""

from collections.abc import Mapping
from typing import Any

from longloom.common.base import settings
from longloom.common.base.bindings import read_bindings
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flags
from longloom.common.hardware import Hardware
from longloom.common.language.loading import load_checkpoint
from longloom.common.language.network import LanguageModel
from longloom.common.runs.run_folder import RunFolder
from longloom.reformer.compat import gin_names
from longloom.reformer.config import FAMILY, ReformerConfig
from longloom.reformer.model import abstract_model

_TRAX_CAVEAT = (
    "LSH runs in `trax` mode, where later tokens decide which earlier ones are seen. "
    "The loss is not a true code length."
)


def load(
    workdir: PathLike,
    *,
    checkpoint: str | int = "best",
    changes: Mapping[str, Any] | None = None,
    hardware: Hardware | None = None,
) -> LanguageModel:
    """Loads a checkpoint. `changes` may set what the weights allow, such as `model.lsh_rounds`."""
    hardware, folder = hardware or Hardware(), RunFolder(workdir)
    config = settings.override(folder.config(FAMILY, ReformerConfig), changes or {}).model
    hardware.start()
    model, limit = abstract_model(config, hardware.dtype), config.position_limit
    caveat = _TRAX_CAVEAT if "lsh" in config.kinds and config.lsh_mode == "trax" else None
    return load_checkpoint(folder, checkpoint, model, hardware, position_limit=limit, caveat=caveat)


def load_from_flags(flags: Flags) -> LanguageModel:
    hardware = Hardware.from_flags(flags)
    trained = RunFolder(flags.workdir).config(FAMILY, ReformerConfig)
    changes = gin_names.translate(read_bindings([], flags.gin_param), trained)
    return load(flags.workdir, checkpoint=flags.checkpoint, changes=changes, hardware=hardware)
