"""Reads GPTSAN's TensorFlow checkpoints and Hugging Face folders, a tensor at a time."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from longloom.common.base import settings
from longloom.common.base.errors import first_few, require
from longloom.common.base.files import read_json
from longloom.common.training.pretrained import Pretrained, Tensors
from longloom.common.weights import tensorflow_weights, torch_weights
from longloom.spout_lm.compat import flags as compat
from longloom.spout_lm.compat import weight_names
from longloom.spout_lm.config import ModelConfig, SpoutConfig
from longloom.spout_lm.model import abstract_model

HUGGING_FACE_TYPE = "gptsan-japanese"
# Our setting, and Transformers' default.
HUGGING_FACE_FIELDS = {
    "vocab_size": ("vocab_size", 36_000),
    "max_position_embeddings": ("context", 1280),
    "d_model": ("width", 1024),
    "d_ff": ("expert_width", 8192),
    "d_ext": ("ext_width", 4096),
    "d_spout": ("spout_size", 128),
    "num_switch_layers": ("switch_layers", 10),
    "num_ext_layers": ("ext_layers", 0),
    "num_heads": ("heads", 16),
    "num_experts": ("experts", 16),
    "layer_norm_epsilon": ("epsilon", 1e-5),
}
_RELEASED = {"model.released_prefix": True, "model.released_positions": True}
_VARIABLE = re.compile(r"(model|pasts)/(?!.*adam_[mv]$).*")

_Readers = Mapping[str, Callable[[], np.ndarray]]


def from_tensorflow(folder: Path) -> Pretrained:
    found = compat.saved_settings(folder / compat.SAVED_PARAMETERS) | _RELEASED
    readers = tensorflow_weights.open_variables(
        tensorflow_weights.find_checkpoint(folder), _VARIABLE
    )
    if read := readers.get("pasts/mlp0/kernel"):
        found |= {"model.spout": "uniform", "model.spout_size": len(read())}
    config = _model(found)
    if not config.ext_layers:
        readers.pop("model/ete", None)
    names = {name: [weight_names.tensorflow_name(name)] for name in abstract_model(config).shapes}

    def join(name: str, parts: list[np.ndarray]) -> np.ndarray:
        return weight_names.from_tensorflow(name, *parts)

    return _checked(folder, found, readers, names, join)


def from_hugging_face(folder: Path) -> Pretrained:
    record = read_json(folder / "config.json")
    kind = record.get("model_type")
    require(kind == HUGGING_FACE_TYPE, f"{folder} holds a {kind}, not a {HUGGING_FACE_TYPE}.")
    stored = torch_weights.open_weights(folder)
    readers = {name.replace(".sqout.", ".spout."): read for name, read in stored.items()}
    if tied := readers.pop("lm_head.weight", None):
        require(
            np.array_equal(tied(), readers.setdefault("model.embed_tokens.weight", tied)()),
            f"{folder} has an output matrix of its own, and GPTSAN ties it to the embedding.",
        )
    found = {
        f"model.{ours}": record.get(k, usual) for k, (ours, usual) in HUGGING_FACE_FIELDS.items()
    }
    found["model.spout"] = "uniform" if "model.spout.0.weight" in readers else "none"
    found["model.spout_size"] = found["model.spout_size"] or ModelConfig.spout_size
    found |= _RELEASED | (record.get("task_specific_params") or {}).get("longloom", {})
    config = _model(found)
    names = {n: weight_names.hugging_face_names(n, config) for n in abstract_model(config).shapes}
    return _checked(folder, found, readers, names, weight_names.from_hugging_face)


def _checked(
    folder: Path,
    found: dict[str, Any],
    readers: _Readers,
    names: Mapping[str, list[str]],
    join: Callable[[str, list[np.ndarray]], np.ndarray],
) -> Pretrained:
    wanted = {name for parts in names.values() for name in parts}
    faults = [f"{name} is missing" for name in sorted(wanted - readers.keys())]
    faults += [f"{name} has no place in it" for name in sorted(readers.keys() - wanted)]
    require(not faults, f"{folder} does not fit its model: {first_few(faults)}.")

    def tensors() -> Tensors:
        for name, like in abstract_model(_model(found)).shapes.items():
            parts = [readers[part]() for part in names[name]]
            misfit = f"{folder}: {names[name][0]} has shape {parts[0].shape}, which does not fit."
            require(len({part.shape for part in parts}) == 1, misfit)
            value = join(name, parts)
            require(value.shape == like.shape, misfit)
            yield name, np.asarray(value, np.float32)

    return Pretrained(
        name=folder,
        settings={"data.length": found["model.context"]} | found,
        tensors=tensors,
        tokenizer_name=folder if (folder / "tokenizer").is_dir() else None,
    )


def _model(found: Mapping[str, Any]) -> ModelConfig:
    return settings.override(SpoutConfig(), found).model
