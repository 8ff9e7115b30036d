"""The files of a Hugging Face GPT-2: its config.json as our settings, and a whole export."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from longloom.common.base.errors import require, require_choice
from longloom.common.base.files import read_json
from longloom.common.base.logs import log
from longloom.common.weights.safetensors_files import write_safetensors
from longloom.gpt2_qa.compat.weight_names import hugging_face_name
from longloom.gpt2_qa.load import PairModel
from longloom.tokenize.hugging_face import FILE, LibraryTokenizer

CONFIG = "config.json"
# Our setting, and Transformers' default.
_FIELDS = {
    "vocab_size": ("vocab_size", 50_257),
    "n_positions": ("context", 1024),
    "n_embd": ("width", 768),
    "n_head": ("heads", 12),
    "n_layer": ("layers", 12),
    "n_inner": ("ff_width", None),
    "layer_norm_epsilon": ("epsilon", 1e-5),
}
_ACTIVATIONS = {"gelu_new": "gelu", "gelu": "exact_gelu", "relu": "relu", "silu": "silu"}
_ACTIVATIONS |= {"relu2": "squared_relu", "sigmoid": "sigmoid", "tanh": "tanh"}
_ACTIVATIONS |= {"gelu_pytorch_tanh": "gelu", "gelu_fast": "gelu", "swish": "silu"}
_FIXED = {
    "model_type": "gpt2",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
}


def read_settings(folder: Path, source: object) -> dict[str, Any]:
    record = read_json(folder / CONFIG)
    for name, usual in _FIXED.items():
        require(
            record.get(name, usual) == usual,
            f"{source} is not a standard GPT-2: its {name} is {record.get(name)!r}, not {usual!r}.",
        )
    activation = record.get("activation_function", "gelu_new")
    require_choice(f"{source}: activation_function", activation, _ACTIVATIONS)
    sizes = {f"model.{ours}": record.get(name, usual) for name, (ours, usual) in _FIELDS.items()}
    pairs = (record.get("task_specific_params") or {}).get("longloom") or {"plain": True}
    data = {f"data.{name}": value for name, value in pairs.items() if name != "separator_id"}
    return sizes | data | {"model.activation": _ACTIVATIONS[activation]}


def write(folder: Path, model: PairModel) -> None:
    config, tokenizer, data = model.config, model.tokenizer, model.config.data
    ids = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), tokenizer.end_id)
    pairs = {
        "direction": data.direction,
        "answer_tokens": config.answer_tokens,
        "plain": data.plain,
    }
    record = {
        "architectures": ["GPT2LMHeadModel"],
        **_FIXED,
        **{name: getattr(config.model, ours) for name, (ours, _) in _FIELDS.items()},
        "activation_function": next(
            k for k, v in _ACTIVATIONS.items() if v == config.model.activation
        ),
        **ids,
        "task_specific_params": {"longloom": pairs | {"separator_id": tokenizer.separator_id}},
    }
    barred = [*tokenizer.barred_ids, *range(tokenizer.vocab_size, config.model.vocab_size)]
    answering = {} if data.plain else {"min_new_tokens": 1, "max_new_tokens": config.limits[1]}
    _write_json(folder / CONFIG, record)
    _write_json(
        folder / "generation_config.json", ids | answering | {"suppress_tokens": barred or None}
    )
    weights = {
        f"transformer.{hugging_face_name(name)}": np.ascontiguousarray(value)
        for name, value in model.parameters.items()
    }
    write_safetensors(folder / "model.safetensors", weights)
    tokenizer.save(folder / "tokenizer")
    if isinstance(tokenizer, LibraryTokenizer) and tokenizer.end_token:
        _write_tokenizer(folder, tokenizer, model)
    else:
        log.info(
            f"Transformers has no {tokenizer.kind} tokenizer. Give the model the ids from "
            f"`tokenize encode`{'' if data.plain else f', and then {tokenizer.separator_id}'}."
        )


def _write_tokenizer(folder: Path, tokenizer: LibraryTokenizer, model: PairModel) -> None:
    """The exported tokenizer ends each question with the separator, as we do."""
    end, definition = str(tokenizer.end_token), json.loads(tokenizer.definition)
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    separator = [] if model.config.data.plain else [{"SpecialToken": {"id": end, "type_id": 0}}]
    definition["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [first, *separator],
        "pair": [first, *separator, second, *separator],
        "special_tokens": {end: {"id": end, "ids": [tokenizer.end_id], "tokens": [end]}},
    }
    options = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": model.position_limit
        if model.config.data.plain
        else model.config.limits[0],
        "padding_side": "left",
        "clean_up_tokenization_spaces": False,
        "eos_token": end,
        "pad_token": end,
    }
    _write_json(folder / FILE, definition)
    _write_json(folder / "tokenizer_config.json", options)


def _write_json(path: Path, record: dict[str, Any]) -> None:
    path.write_text(json.dumps(record, indent=2) + "\n")
