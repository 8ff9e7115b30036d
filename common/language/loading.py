"""Turns a checkpoint into a `LanguageModel`."""

from typing import Any

from longloom.common.hardware import Hardware
from longloom.common.language.network import LanguageModel, Network
from longloom.common.nn.parameters import AbstractModel
from longloom.common.runs.run_folder import RunFolder
from longloom.tokenize.load import load_tokenizer


def load_checkpoint(
    folder: RunFolder,
    checkpoint: str | int,
    abstract_model: AbstractModel[Network],
    hardware: Hardware,
    **fields: Any,
) -> LanguageModel:
    """`fields` are those of a `LanguageModel` that depend on the family."""
    stored = read_checkpoint(folder, checkpoint, abstract_model, hardware)
    return LanguageModel(network=abstract_model.bind, **stored | fields)


def read_checkpoint(
    folder: RunFolder, checkpoint: str | int, abstract_model: AbstractModel[Any], hardware: Hardware
) -> dict[str, Any]:
    """Returns the fields of a `LanguageModel` that every run folder has."""
    step = folder.checkpoints.find(checkpoint)
    parameters = folder.checkpoints.parameters(step)
    abstract_model.check(parameters, f"Step {step} of {folder.path}")
    return {
        "abstract_model": abstract_model,
        "parameters": parameters,
        "tokenizer": load_tokenizer(folder.path),
        "mesh": hardware.build_mesh(abstract_model.size),
        "step": step,
        "trained_length": folder.checkpoints.position(step).trained_length,
    }
