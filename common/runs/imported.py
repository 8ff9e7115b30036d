"""Writes a run folder for weights that were trained elsewhere."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax

from longloom.common.base import settings
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike, new_folder
from longloom.common.base.logs import log
from longloom.common.nn.parameters import Parameters
from longloom.common.runs.checkpoints import Checkpoints, Position
from longloom.common.runs.description import FORMAT, Description
from longloom.common.runs.saving import Saver
from longloom.tokenize.plain_ids import PlainIds
from longloom.tokenize.tokenizer import Tokenizer


def write_imported(
    path: PathLike,
    family: str,
    config: Any,
    parameters: Parameters | Iterator[Parameters],
    position: Position,
    tokenizer: Tokenizer | None,
    training_state: Any = None,
    beside_tokenizer: Callable[[Path], object] | None = None,
) -> None:
    """The parameters may come in parts, so that an import needs little memory."""
    size = settings.flatten(config)["model.vocab_size"]
    if tokenizer is None:
        log.warning("The model has no tokenizer. Without --tokenizer, the run reads no text.")
        tokenizer = PlainIds(size)
    needed = tokenizer.vocab_size
    require(
        needed <= size,
        f"The tokenizer has {needed} ids, outside the model's vocabulary of {size}. "
        "Name the model's own with --tokenizer.",
    )
    with new_folder(path) as folder:
        FORMAT.write(folder / "run.json", Description(family=family, config=config).record())
        tokenizer.save(folder / "tokenizer")
        if beside_tokenizer:
            beside_tokenizer(folder / "tokenizer")
        parts = [parameters] if isinstance(parameters, dict) else parameters
        Saver(Checkpoints(folder)).write(
            position, map(jax.device_get, parts), jax.device_get(training_state)
        )
