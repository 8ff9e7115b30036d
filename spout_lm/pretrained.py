"""Weights to start from or convert: a run, the original's checkpoint, or a Hugging Face folder."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from longloom.common.base import settings
from longloom.common.base.errors import UserError, first_few, require
from longloom.common.base.files import PathLike, read_json
from longloom.common.base.remote import local
from longloom.common.nn.parameters import Parameters
from longloom.common.runs.run_folder import RunFolder
from longloom.common.weights import tensorflow_weights, torch_weights
from longloom.spout_lm.compat import flags as compat
from longloom.spout_lm.compat import weight_names
from longloom.spout_lm.config import FAMILY, ModelConfig, SpoutConfig
from longloom.spout_lm.model import abstract_model
from longloom.tokenize.controls import ControlTokenizer
from longloom.tokenize.load import load_tokenizer
from longloom.tokenize.tokenizer import Tokenizer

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
_PART_BYTES = 1 << 28

_Readers = Mapping[str, Callable[[], np.ndarray]]
Tensors = Iterator[tuple[str, np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Pretrained:
    folder: Path
    settings: dict[str, Any]
    tensors: Callable[[], Tensors]
    """Reads the parameters one at a time, under our names."""

    @property
    def config(self) -> SpoutConfig:
        return settings.override(SpoutConfig(), self.settings)

    def tokenizer(self, asked: Tokenizer | None) -> Tokenizer | None:
        """Returns the one that was asked for, if it can be the model's, or else its own."""
        stored, size = self.folder / "tokenizer", self.settings["model.vocab_size"]
        if stored.is_dir() and (own := load_tokenizer(self.folder)).has_text:
            require(
                asked is None or asked.fingerprint == own.fingerprint,
                f"{self.folder} has the tokenizer {own.fingerprint}. Leave --tokenizer out.",
            )
            return asked or own
        files = (self.folder / name for name in ("vocab.txt", compat.VOCABULARY))
        asked = asked or next((load_tokenizer(file) for file in files if file.is_file()), None)
        needed = ControlTokenizer(asked).vocab_size if asked else size
        require(
            needed == size,
            f"The tokenizer has {needed:,} ids with the control ids, and {self.folder} has "
            f"{size:,}. Name the model's own with --tokenizer.",
        )
        return asked


def open_pretrained(source: PathLike, checkpoint: str | int = "best") -> Pretrained:
    folder = local(source)
    require(folder.is_dir(), f"The model folder {source} does not exist.")
    if (folder / "run.json").exists():
        return _from_run(RunFolder(folder), checkpoint)
    if (folder / compat.SAVED_PARAMETERS).exists():
        return _from_tensorflow(folder)
    if (folder / "config.json").exists():
        return _from_hugging_face(folder)
    raise UserError(f"{source} has no run.json, {compat.SAVED_PARAMETERS} or config.json.")


def in_parts(tensors: Iterable[tuple[str, np.ndarray]]) -> Iterator[Parameters]:
    """Groups small tensors, so that each group makes a file of a handy size."""
    part, size = {}, 0
    for name, value in tensors:
        part[name], size = np.ascontiguousarray(value, np.float32), size + 4 * value.size
        if size >= _PART_BYTES:
            yield part
            part, size = {}, 0
    if part:
        yield part


def _from_run(run: RunFolder, checkpoint: str | int) -> Pretrained:
    config, step = run.config(FAMILY, SpoutConfig), run.checkpoints.find(checkpoint)
    own = {k: v for k, v in settings.flatten(config).items() if k.startswith(("model.", "data."))}

    def tensors() -> Tensors:
        parameters = run.checkpoints.parameters(step)
        abstract_model(config.model).check(parameters, f"Step {step} of {run.path}")
        yield from parameters.items()

    return Pretrained(run.path, own | {"classes": config.classes}, tensors)


def _from_tensorflow(folder: Path) -> Pretrained:
    found = compat.saved_settings(folder / compat.SAVED_PARAMETERS) | _RELEASED
    readers = tensorflow_weights.open_variables(
        tensorflow_weights.find_checkpoint(folder), _VARIABLE
    )
    if read := readers.get("pasts/mlp0/kernel"):
        found |= {"model.spout": "uniform", "model.spout_size": len(read())}
    if not (config := _model(found)).ext_layers:
        readers.pop("model/ete", None)
    names = {name: [weight_names.tensorflow_name(name)] for name in abstract_model(config).shapes}

    def join(name: str, parts: list[np.ndarray]) -> np.ndarray:
        return weight_names.from_tensorflow(name, *parts)

    return _checked(folder, found, readers, names, join)


def _from_hugging_face(folder: Path) -> Pretrained:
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
            alike = len({part.shape for part in parts}) == 1
            require(
                alike and (value := join(name, parts)).shape == like.shape,
                f"{folder}: {names[name][0]} has shape {parts[0].shape}, which does not fit.",
            )
            yield name, np.asarray(value, np.float32)

    return Pretrained(folder, {"data.length": found["model.context"]} | found, tensors)


def _model(found: Mapping[str, Any]) -> ModelConfig:
    return settings.override(SpoutConfig(), found).model
