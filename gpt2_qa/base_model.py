"""What `--base_model` names: a Hub model, a Hugging Face or TensorFlow folder, or a run."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from longloom.common.base import checksums, hub, settings
from longloom.common.base.errors import UserError, require
from longloom.common.base.files import PathLike, read_json
from longloom.common.base.logs import log
from longloom.common.base.remote import local
from longloom.common.base.settings import Settings
from longloom.common.nn.parameters import Parameters
from longloom.common.runs.run_folder import RunFolder
from longloom.common.training.pretrained import Pretrained
from longloom.common.weights import tensorflow_weights, torch_weights
from longloom.gpt2_qa.compat import hugging_face, weight_names
from longloom.gpt2_qa.config import FAMILY, Gpt2Config, ModelConfig
from longloom.gpt2_qa.load import merged_parameters
from longloom.tokenize.load import has_tokenizer
from longloom.tokenize.tokenizer import Tokenizer

_HUB_FILES = [[hugging_face.CONFIG, file] for file in ("model.safetensors", "pytorch_model.bin")]
_HPARAMS = {"n_vocab": "vocab_size", "n_ctx": "context", "n_embd": "width"}
_HPARAMS |= {"n_head": "heads", "n_layer": "layers"}
_JAPANESE_VOCABULARY = "ja-bpe.txt"
_LEAST_USED_SHARE = 0.9


def fitting_tokenizer(base: Pretrained, asked: Tokenizer | None) -> Tokenizer:
    tokenizer = base.tokenizer(asked)
    if tokenizer is None:
        raise UserError(f"{base.name} has no tokenizer with it. Name its own with --tokenizer.")
    size = base.settings["model.vocab_size"]
    sizes = f"The tokenizer has {tokenizer.vocab_size:,} ids, and {base.name} has {size:,}."
    require(tokenizer.vocab_size <= size, f"{sizes} Name the model's own with --tokenizer.")
    if tokenizer.vocab_size < _LEAST_USED_SHARE * size:
        log.warning(f"{sizes} Is it the model's own?")
    return tokenizer


def open_base_model(name: PathLike) -> Pretrained:
    """Its settings are its sizes, and its direction and limits if it was trained on pairs."""
    folder = local(name)
    if hub.is_hub_name(name):
        return _from_hugging_face(name, hub.download(str(name), *_HUB_FILES), name)
    require(folder.is_dir(), f"The model folder {name} does not exist.")
    if (folder / "run.json").exists():
        return _from_run(RunFolder(folder))
    if (folder / "hparams.json").exists():
        return _from_tensorflow(folder)
    if (folder / hugging_face.CONFIG).exists():
        return _from_hugging_face(folder, folder, folder if has_tokenizer(folder) else None)
    raise UserError(f"{name} is no model: it has no config.json, hparams.json or run.json.")


def _from_run(run: RunFolder) -> Pretrained:
    config, step = run.config(FAMILY, Gpt2Config), run.checkpoints.find("best")
    own = {
        name: value
        for name, value in settings.flatten(config).items()
        if name.startswith(("model.", "data.")) and "lora" not in name
    }
    seal = run.path / "checkpoints" / str(step) / checksums.SEAL
    read = functools.partial(merged_parameters, run, config, step)
    return _base(run.path, own, run.path, [seal], read)


def _from_hugging_face(name: PathLike, folder: Path, tokenizer: PathLike | None) -> Pretrained:
    found = hugging_face.read_settings(folder, name)

    def read() -> Parameters:
        weights = torch_weights.read_weights(folder)
        return weight_names.from_hugging_face(weights, _model(found), name)

    return _base(name, found, tokenizer, torch_weights.find_weights(folder), read)


def _from_tensorflow(folder: Path) -> Pretrained:
    record, index = read_json(folder / "hparams.json"), tensorflow_weights.find_checkpoint(folder)
    missing = [name for name in _HPARAMS if name not in record]
    require(not missing, f"{folder / 'hparams.json'} lacks {', '.join(missing)}.")
    found = {
        f"model.{name}": getattr(ModelConfig, name)
        for name in ("ff_width", "activation", "epsilon")
    }
    found |= {f"model.{ours}": record[name] for name, ours in _HPARAMS.items()}
    # Only text2text-japanese's pair trainer writes this one.
    limit = record.get("n_prediction")
    found |= {"data.plain": True} if limit is None else {"data.answer_tokens": limit}
    # text2text-japanese looks for its vocabulary where the user stands.
    files = (place / _JAPANESE_VOCABULARY for place in (folder, folder.parent, Path()))
    tokenizer = folder if has_tokenizer(folder) else next(filter(Path.is_file, files), None)

    def read() -> Parameters:
        weights = tensorflow_weights.read_variables(index, weight_names.TENSORFLOW_WEIGHT)
        return weight_names.from_tensorflow(weights, _model(found), folder)

    return _base(folder, found, tokenizer, [index], read)


def _base(
    name: PathLike,
    found: Settings,
    tokenizer: PathLike | None,
    files: list[Path],
    read: Callable[[], Parameters],
) -> Pretrained:
    return Pretrained(
        name=name,
        settings=found,
        sizes=settings.section(found, "model."),
        tensors=lambda: read().items(),
        tokenizer_name=tokenizer,
        fingerprint=checksums.Fingerprint(files),
    )


def _model(found: dict[str, Any]) -> ModelConfig:
    return settings.override(Gpt2Config(), found).model
