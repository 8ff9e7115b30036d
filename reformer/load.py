"""Loads a Reformer from its run folder."""

from collections.abc import Mapping
from typing import Any

from longloom.common.base import settings
from longloom.common.base.bindings import read_bindings
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flags
from longloom.common.hardware import Hardware
from longloom.common.language.network import LanguageModel
from longloom.common.run_folder import RunFolder
from longloom.reformer import gin_names
from longloom.reformer.config import FAMILY, ReformerConfig
from longloom.reformer.model import blueprint
from longloom.tokenize.load import load_tokenizer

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
    step = folder.checkpoints.find(checkpoint)
    hardware.start()
    model, parameters = blueprint(config, hardware.dtype), folder.checkpoints.parameters(step)
    model.check(parameters, f"Step {step} of {workdir}")
    return LanguageModel(
        blueprint=model,
        parameters=parameters,
        tokenizer=load_tokenizer(folder.path),
        mesh=hardware.build_mesh(model.size),
        step=step,
        trained_length=folder.checkpoints.position(step).trained_length,
        position_limit=config.position_limit,
        caveat=_TRAX_CAVEAT if "lsh" in config.kinds and config.lsh_mode == "trax" else None,
    )


def load_from_flags(flags: Flags) -> LanguageModel:
    hardware = Hardware.from_flags(flags)
    trained = RunFolder(flags.workdir).config(FAMILY, ReformerConfig)
    changes = gin_names.translate(read_bindings([], flags.gin_param), trained)
    return load(flags.workdir, checkpoint=flags.checkpoint, changes=changes, hardware=hardware)
