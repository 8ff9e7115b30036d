"""The files of a Hugging Face model: its config.json as our settings, and a whole export."""

import json
from pathlib import Path
from typing import Any

from longloom.common.base.files import read_json
from longloom.common.base.logs import log
from longloom.common.language.chat_template import CONFIG_FILE
from longloom.common.weights.safetensors_files import write_safetensors
from longloom.gpt2_qa.chats import Templated
from longloom.gpt2_qa.compat import architectures
from longloom.gpt2_qa.compat.weight_names import to_hugging_face
from longloom.gpt2_qa.load import PairModel
from longloom.tokenize.hugging_face import FILE, LibraryTokenizer

CONFIG = "config.json"


def read_settings(folder: Path, source: object) -> dict[str, Any]:
    record = read_json(folder / CONFIG)
    pairs = (record.get("task_specific_params") or {}).get("longloom") or {"plain": True}
    data = {f"data.{name}": value for name, value in pairs.items() if name != "separator_id"}
    return architectures.model_settings(record, source) | data


def write(folder: Path, model: PairModel) -> None:
    config, tokenizer, data = model.config, model.tokenizer, model.config.data
    ids = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), tokenizer.end_id)
    pairs = {
        name: getattr(data, name)
        for name in ("direction", "plain", "system", "opening", "turn_end")
    }
    pairs |= {"answer_tokens": config.answer_tokens, "separator_id": tokenizer.separator_id}
    record = {**architectures.model_record(config.model), **ids}
    barred = [*tokenizer.barred_ids, *range(tokenizer.vocab_size, config.model.vocab_size)]
    answering = {} if data.plain else {"min_new_tokens": 1, "max_new_tokens": config.limits[1]}
    write_json(folder / CONFIG, record | {"task_specific_params": {"longloom": pairs}})
    write_json(
        folder / "generation_config.json", ids | answering | {"suppress_tokens": barred or None}
    )
    write_safetensors(folder / "model.safetensors", to_hugging_face(model.parameters, config.model))
    tokenizer.save(folder / "tokenizer")
    if isinstance(tokenizer, LibraryTokenizer) and tokenizer.end_token:
        write_tokenizer(folder, tokenizer, model)
    else:
        log.info(
            f"Transformers has no {tokenizer.kind} tokenizer. Give the model the ids from "
            f"`tokenize encode`{'' if data.plain else f', and then {tokenizer.separator_id}'}."
        )


def write_tokenizer(folder: Path, tokenizer: LibraryTokenizer, model: PairModel) -> None:
    end, definition, data = (
        str(tokenizer.end_token),
        json.loads(tokenizer.definition),
        model.config.data,
    )
    options = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": model.position_limit if data.plain else model.config.limits[0],
        "padding_side": "left",
        "clean_up_tokenization_spaces": False,
        "eos_token": end,
        "pad_token": end,
    }
    if isinstance(model.chat, Templated):
        options |= model.chat.template.tokens
    else:
        definition["post_processor"] = _post_processor(tokenizer, model)
    if not data.plain:
        options["chat_template"] = model.chat.jinja()
    write_json(folder / FILE, definition)
    write_json(folder / CONFIG_FILE, options)


def _post_processor(tokenizer: LibraryTokenizer, model: PairModel) -> dict[str, Any]:
    """The exported tokenizer ends each question with the separator, as we do."""
    data = model.config.data
    marks = {"opening": list(data.opening), "separator": [] if data.plain else [tokenizer.end_id]}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    opening, separator = ({"SpecialToken": {"id": name, "type_id": 0}} for name in marks)
    return {
        "type": "TemplateProcessing",
        "single": [opening, first, separator],
        "pair": [opening, first, separator, second, separator],
        "special_tokens": {
            name: {"id": name, "ids": ids, "tokens": [tokenizer.to_text([i]) for i in ids]}
            for name, ids in marks.items()
        },
    }


def write_json(path: Path, record: dict[str, Any]) -> None:
    path.write_text(json.dumps(record, indent=2) + "\n")
