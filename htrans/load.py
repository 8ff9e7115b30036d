"""Loads an htrans model from its run folder."""

from collections.abc import Mapping
from typing import Any

from longloom.common.base import settings
from longloom.common.base.files import PathLike
from longloom.common.hardware import Hardware
from longloom.common.language.loading import load_checkpoint
from longloom.common.language.network import LanguageModel
from longloom.common.runs.run_folder import RunFolder
from longloom.htrans.config import FAMILY, HtransConfig, ModelConfig
from longloom.htrans.model import abstract_model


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
    return load_checkpoint(folder, checkpoint, model, hardware, **decoding_options(config))


def decoding_options(config: ModelConfig) -> dict[str, Any]:
    """Returns the fields of a `LanguageModel` that tell the sampler how this one reads."""
    return {
        "trained_length": None,
        "position_limit": 2**31 - 1,
        "start_token": "no_start_token" not in config.quirks,
        "prefill_length": config.segment,
    }
