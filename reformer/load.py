"""Loads a Reformer from its run folder."""

from collections.abc import Mapping
from typing import Any

from longloom.common.base import settings
from longloom.common.base.files import PathLike
from longloom.common.hardware import Hardware
from longloom.common.language.loading import load_checkpoint
from longloom.common.language.network import LanguageModel
from longloom.common.runs.run_folder import RunFolder
from longloom.reformer.config import FAMILY, ReformerConfig
from longloom.reformer.model import abstract_model

_PREFILL_TOKENS = 1024  # A shorter prompt is not worth another compilation.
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
    is_trax = "lsh" in config.kinds and config.lsh_mode == "trax"
    return load_checkpoint(
        folder,
        checkpoint,
        abstract_model(config, hardware.dtype),
        hardware,
        position_limit=config.position_limit,
        prefill_length=_PREFILL_TOKENS,
        matching=config.matching,
        caveat=_TRAX_CAVEAT if is_trax else None,
    )
