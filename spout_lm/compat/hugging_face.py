"""Writes a GPTSAN as a folder that Transformers loads."""

import json
import shutil
from pathlib import Path

import numpy as np

from longloom.common.base import settings
from longloom.common.training.pretrained import Tensors
from longloom.common.weights.safetensors_files import write_safetensors
from longloom.spout_lm.compat import weight_names
from longloom.spout_lm.compat.checkpoints import HUGGING_FACE_FIELDS, HUGGING_FACE_TYPE
from longloom.spout_lm.config import SpoutConfig
from longloom.spout_lm.pretrained import in_parts
from longloom.tokenize.controls import ControlTokenizer
from longloom.tokenize.japanese import tokenizer as japanese
from longloom.tokenize.tokenizer import VOCABULARY_FILE, Tokenizer

_WEIGHTS = "model.safetensors"
_OURS_ALONE = ("model.spout", "model.released_prefix", "classes", "data.")


def write(folder: Path, config: SpoutConfig, tensors: Tensors, tokenizer: Tokenizer) -> None:
    model, ids = config.model, ControlTokenizer(tokenizer)
    # With a spout, Transformers counts positions from 1. One more row makes up for that.
    shift = int(model.spout != "none" and not model.released_positions)
    own = {k: v for k, v in settings.flatten(config).items() if k.startswith(_OURS_ALONE)}
    record = {
        "architectures": ["GPTSanJapaneseForConditionalGeneration"],
        "model_type": HUGGING_FACE_TYPE,
        **{name: getattr(model, ours) for name, (ours, _) in HUGGING_FACE_FIELDS.items()},
        **dict(zip(("d_ff", "d_ext"), model.hidden_widths, strict=True)),
        "d_spout": 0 if model.spout == "none" else model.spout_size,
        "max_position_embeddings": model.positions + shift,
        "expert_capacity": model.positions + shift,  # Like our evaluation, it then drops nothing.
        "separator_token_id": ids.segment,
        "pad_token_id": ids.stop,
        "eos_token_id": ids.end_id,
        "task_specific_params": {"longloom": own},
    }
    (folder / "config.json").write_text(json.dumps(record, indent=2) + "\n")

    def renamed() -> Tensors:
        for name, value in tensors:
            value = np.pad(value, ((shift, 0), (0, 0)), "edge") if "positions" in name else value
            names = weight_names.hugging_face_names(name, model)
            yield from zip(names, weight_names.to_hugging_face(name, value), strict=True)

    _write_weights(folder, renamed())
    tokenizer.save(folder / "tokenizer")
    emoji = folder / "tokenizer" / japanese.EMOJI_FILE
    if tokenizer.kind == japanese.SWE and emoji.exists():
        shutil.copy(folder / "tokenizer" / VOCABULARY_FILE, folder / "vocab.txt")
        shutil.copy(emoji, folder)


def _write_weights(folder: Path, tensors: Tensors) -> None:
    files: dict[str, str] = {}
    for number, part in enumerate(in_parts(tensors), start=1):
        name = f"model-{number:05}.safetensors"
        write_safetensors(folder / name, part)
        files |= dict.fromkeys(part, name)
    if len(set(files.values())) == 1:
        (folder / name).rename(folder / _WEIGHTS)
    else:
        index = {"metadata": {}, "weight_map": files}
        (folder / f"{_WEIGHTS}.index.json").write_text(json.dumps(index, indent=2) + "\n")
