"""What `--base_model` names: a Hub model, a Hugging Face or TensorFlow folder, or a run."""

import dataclasses
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from longloom.common.base import checksums, hub, settings
from longloom.common.base.buckets import downloaded, locate
from longloom.common.base.errors import UserError, require
from longloom.common.base.files import PathLike, read_json, write_atomically
from longloom.common.base.flags import Flag
from longloom.common.base.logs import log
from longloom.common.base.settings import Settings
from longloom.common.language.chat_template import CONFIG_FILE, JINJA_FILE, ChatTemplate
from longloom.common.nn.parameters import Parameters
from longloom.common.runs.run_folder import RunFolder
from longloom.common.training.pretrained import Pretrained
from longloom.common.weights import tensorflow_weights, torch_weights
from longloom.gpt2_qa.chats import Templated
from longloom.gpt2_qa.compat import hugging_face, weight_names
from longloom.gpt2_qa.config import FAMILY, GPT2, Gpt2Config, ModelConfig
from longloom.gpt2_qa.load import merged_parameters
from longloom.tokenize.hugging_face import LibraryTokenizer
from longloom.tokenize.load import has_tokenizer
from longloom.tokenize.tokenizer import Tokenizer

REVISION_FLAG = Flag("revision", str, "A Hub model's branch, tag or commit. Default: main.")
_NAME_FILE = "base_model.json"
_HPARAMS = {"n_vocab": "vocab_size", "n_ctx": "context", "n_embd": "width"}
_HPARAMS |= {"n_head": "heads", "n_layer": "layers"}
_JAPANESE_VOCABULARY = "ja-bpe.txt"
_LEAST_USED_SHARE = 0.9


@dataclasses.dataclass(frozen=True, kw_only=True)
class BaseModel(Pretrained):
    template: ChatTemplate | None

    def save_name(self, folder: Path) -> None:
        """Exported adapters must say what they adapt."""
        name = self.name if hub.is_hub_name(self.name) else locate(self.name).resolve().name
        write_atomically(folder / _NAME_FILE, json.dumps({"name": name}).encode())


def stored_base_name(run: RunFolder) -> str | None:
    path = run.path / _NAME_FILE
    return read_json(path)["name"] if path.exists() else None


def at_revision(name: str, revision: str | None) -> str:
    if revision is None:
        return name
    require(
        name and "@" not in name and hub.is_hub_name(f"{name}@{revision}"),
        f"--revision {revision} needs the name of a model on the Hub, not {name}.",
    )
    return f"{name}@{revision}"


def chat_settings(base: BaseModel, tokenizer: Tokenizer, template: ChatTemplate | None) -> Settings:
    """Returns what the base model's tokenizer and the template in use decide."""
    if not isinstance(tokenizer, LibraryTokenizer):
        return {"data.turn_end": None}
    is_gpt2 = base.sizes.get("model.architecture", GPT2) == GPT2
    opening = base.settings.get("data.opening", () if is_gpt2 else tokenizer.opening())
    if template is None:
        return {"data.turn_end": None, "data.opening": opening}
    ending = Templated(tokenizer, None, template).tokenizer
    turn_end = ending.to_text([ending.end_id])
    return {"data.turn_end": turn_end, "data.opening": opening, "data.plain": False}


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


def open_base_model(name: PathLike) -> BaseModel:
    """Its settings are its sizes, and its direction and limits if it was trained on pairs."""
    folder = locate(name)
    if hub.is_hub_name(name):
        return _from_hub(str(name))
    require(folder.is_dir(), f"The model folder {name} does not exist.")
    if (folder / "run.json").exists():
        return _from_run(RunFolder(folder))
    folder = downloaded(folder)
    if (folder / "hparams.json").exists():
        return _from_tensorflow(folder)
    if (folder / hugging_face.CONFIG).exists():
        return _from_hugging_face(folder, folder, folder if has_tokenizer(folder) else None)
    raise UserError(f"{name} is no model: it has no config.json, hparams.json or run.json.")


def _from_hub(name: str) -> BaseModel:
    """An unknown architecture is refused before its weights are fetched."""
    hugging_face.read_settings(hub.download(name, [hugging_face.CONFIG]), name)
    for file in (CONFIG_FILE, JINJA_FILE):
        hub.fetch(name, file)
    return _from_hugging_face(name, torch_weights.download_weights(name), name)


def _from_run(run: RunFolder) -> BaseModel:
    config, step = run.config(FAMILY, Gpt2Config), run.checkpoints.find("best")
    own = {
        name: value
        for name, value in settings.flatten(config).items()
        if name.startswith(("model.", "data."))
        and "lora" not in name
        and name != "data.step_factor"
    }
    seal = run.path / "checkpoints" / str(step) / checksums.SEAL
    read = functools.partial(merged_parameters, run, config, step)
    return _base(run.path, own, run.path, [seal], read, ChatTemplate.read(run.path / "tokenizer"))


def _from_hugging_face(name: PathLike, folder: Path, tokenizer: PathLike | None) -> BaseModel:
    found = hugging_face.read_settings(folder, name)
    is_ours = "data.direction" in found
    template = None if is_ours and not found.get("data.turn_end") else ChatTemplate.read(folder)

    def read() -> Parameters:
        weights = torch_weights.read_weights(folder)
        return weight_names.from_hugging_face(weights, _model(found), name)

    return _base(name, found, tokenizer, torch_weights.find_weights(folder), read, template)


def _from_tensorflow(folder: Path) -> BaseModel:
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

    return _base(folder, found, tokenizer, [index], read, None)


def _base(
    name: PathLike,
    found: Settings,
    tokenizer: PathLike | None,
    files: list[Path],
    read: Callable[[], Parameters],
    template: ChatTemplate | None,
) -> BaseModel:
    return BaseModel(
        template=template,
        name=name,
        settings=found,
        sizes=settings.section(found, "model."),
        tensors=lambda: read().items(),
        tokenizer_name=tokenizer,
        fingerprint=checksums.Fingerprint(files),
    )


def _model(found: dict[str, Any]) -> ModelConfig:
    return settings.override(Gpt2Config(), found).model
