"""Weights to start from or convert: a run, a TensorFlow checkpoint, or a Hugging Face folder."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from longloom.common.base import settings
from longloom.common.base.buckets import downloaded, locate
from longloom.common.base.errors import UserError, require
from longloom.common.base.files import PathLike
from longloom.common.nn.parameters import Parameters
from longloom.common.training.pretrained import Pretrained, Tensors, open_run
from longloom.spout_lm.compat import checkpoints as foreign
from longloom.spout_lm.compat import flags as compat
from longloom.spout_lm.config import SpoutConfig
from longloom.spout_lm.model import abstract_model
from longloom.spout_lm.presets import PRESETS
from longloom.tokenize.controls import ControlTokenizer
from longloom.tokenize.load import load_tokenizer
from longloom.tokenize.tokenizer import Tokenizer

_PART_BYTES = 1 << 28
_SIZES = (
    *("vocab_size", "context", "width", "heads", "switch_layers", "ext_layers"),
    *("experts", "expert_width", "ext_width", "epsilon"),
)


def open_pretrained(source: PathLike, checkpoint: str | int = "best") -> Pretrained:
    folder = locate(source)
    require(folder.is_dir(), f"The model folder {source} does not exist.")
    if (folder / "run.json").exists():
        base = _from_run(source, checkpoint)
    elif (folder / compat.SAVED_PARAMETERS).exists():
        base = foreign.from_tensorflow(downloaded(folder))
    elif (folder / "config.json").exists():
        base = foreign.from_hugging_face(downloaded(folder))
    else:
        raise UserError(f"{source} has no run.json, {compat.SAVED_PARAMETERS} or config.json.")
    config = config_of(base)
    sizes = {f"model.{name}": getattr(config.model, name) for name in _SIZES}
    if config.model.spout != "none":
        sizes["model.spout_size"] = config.model.spout_size
    return dataclasses.replace(base, name=source, sizes=sizes | {"classes": config.classes})


def config_of(base: Pretrained) -> SpoutConfig:
    return settings.override(SpoutConfig(), base.settings)


def usual_settings(base: Pretrained) -> dict[str, Any]:
    """Returns the settings that a run from these weights has unless it is given others."""
    model = config_of(base).model
    return {
        "model.spout": model.spout,
        "model.released_prefix": model.released_prefix,
        "model.released_positions": model.released_positions,
    }


def fitting_tokenizer(base: Pretrained, asked: Tokenizer | None) -> Tokenizer | None:
    """Returns None if neither the user nor the model has one that reads text."""
    folder, tokenizer = locate(base.name), base.tokenizer(asked)
    if base.tokenizer_name and load_tokenizer(base.tokenizer_name).has_text:
        return tokenizer
    files = [folder / name for name in ("vocab.txt", compat.VOCABULARY)]
    tokenizer = asked or next((load_tokenizer(file) for file in files if file.is_file()), None)
    size = base.settings["model.vocab_size"]
    needed = ControlTokenizer(tokenizer).vocab_size if tokenizer else size
    require(
        needed == size,
        f"The tokenizer has {needed:,} ids with the control ids, and {base.name} has "
        f"{size:,}. Name the model's own with --tokenizer.",
    )
    return tokenizer


def in_parts(tensors: Tensors) -> Iterator[Parameters]:
    """Groups small tensors, so that each group makes a file of a handy size."""
    part, size = {}, 0
    for name, value in tensors:
        part[name], size = np.ascontiguousarray(value, np.float32), size + 4 * value.size
        if size >= _PART_BYTES:
            yield part
            part, size = {}, 0
    if part:
        yield part


def _from_run(source: PathLike, checkpoint: str | int) -> Pretrained:
    run = open_run(PRESETS, source, checkpoint)
    own = settings.section(run.settings, "model.", "data.", "classes")

    def tensors() -> Tensors:
        parameters = dict(run.tensors())
        abstract_model(config_of(run).model).check(parameters, source)
        return parameters.items()

    return dataclasses.replace(run, settings=own, tensors=tensors)
