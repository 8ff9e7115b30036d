"""Turns a checkpoint into a `LanguageModel`."""

from typing import Any

from longloom.common.hardware import Hardware
from longloom.common.language.network import LanguageModel
from longloom.common.parameters import Blueprint
from longloom.common.run_folder import RunFolder
from longloom.tokenize.load import load_tokenizer


def load_checkpoint(
    folder: RunFolder,
    checkpoint: str | int,
    blueprint: Blueprint[Any],
    hardware: Hardware,
    **fields: Any,
) -> LanguageModel:
    """`fields` are those of a `LanguageModel` that depend on the family."""
    step = folder.checkpoints.find(checkpoint)
    parameters = folder.checkpoints.parameters(step)
    blueprint.check(parameters, f"Step {step} of {folder.path}")
    return LanguageModel(
        blueprint=blueprint,
        parameters=parameters,
        tokenizer=load_tokenizer(folder.path),
        mesh=hardware.build_mesh(blueprint.size),
        step=step,
        **{"trained_length": folder.checkpoints.position(step).trained_length, **fields},
    )
