"""Weights to start from. A run folder has them, and a family may read other projects' formats."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from longloom.common.base import settings
from longloom.common.base.buckets import locate
from longloom.common.base.checksums import Fingerprint
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.settings import Settings
from longloom.common.runs.run_folder import RunFolder
from longloom.common.training.presets import Presets
from longloom.tokenize.load import load_tokenizer
from longloom.tokenize.tokenizer import Tokenizer

Tensors = Iterable[tuple[str, np.ndarray]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pretrained:
    name: PathLike
    """As the user gave it."""
    settings: Settings
    """All that is known of how it was made."""
    sizes: Settings = dataclasses.field(default_factory=dict)
    """The settings that every run from these weights has."""
    tensors: Callable[[], Tensors]
    """Reads the parameters under our names. A run that resumes never calls it."""
    optimizer: Callable[[Any], tuple[int, Any]] | None = None
    """If training goes on where this left off: the step, and the state in the form of a tree."""
    tokenizer_name: PathLike | None = None
    fingerprint: Fingerprint | None = None
    """Without one, the weights are known by their path."""

    def tokenizer(self, asked: Tokenizer | None) -> Tokenizer | None:
        """Returns the one that was asked for, if it can be the model's, or else its own."""
        if self.tokenizer_name is None:
            return asked
        if asked is None:
            return load_tokenizer(self.tokenizer_name)
        if (locate(self.tokenizer_name) / "tokenizer").is_dir():
            own = load_tokenizer(self.tokenizer_name, clean=asked.clean)
            require(
                asked.fingerprint == own.fingerprint or not own.has_text,
                f"{self.name} has the tokenizer {own.fingerprint}. Leave --tokenizer out.",
            )
        return asked


def open_run(
    presets: Presets[Any],
    source: PathLike,
    checkpoint: str | int = "best",
    with_optimizer: bool = False,
) -> Pretrained:
    run = RunFolder(source)
    checkpoints = run.checkpoints

    def tensors() -> Tensors:
        return checkpoints.parameters(checkpoints.find(checkpoint)).items()

    def optimizer(like: Any) -> tuple[int, Any]:
        step = checkpoints.find(checkpoint)
        return step, checkpoints.training_state(step, {"optimizer": like})["optimizer"]

    return Pretrained(
        name=source,
        settings=settings.flatten(run.config(presets.family, presets.kind)),
        tensors=tensors,
        optimizer=optimizer if with_optimizer else None,
        tokenizer_name=run.path,
    )
