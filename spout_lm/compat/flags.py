"""The flags and parameter files that only the original trainer has, as ours."""

import json
from pathlib import Path
from typing import Any

from longloom.common.base.errors import UserError, require, require_choice
from longloom.common.base.flags import Flag, Flags, merge_flag
from longloom.common.base.logs import log
from longloom.common.base.remote import local
from longloom.common.base.text import TextReader
from longloom.datasets.records import VOCABULARY_FLAG

SAVED_PARAMETERS, VOCABULARY = "parameters.json", "ja-swe36k.txt"
FLAGS = [
    Flag("parameter_file", str, "The original's train_params.json."),
    Flag("input_files", str, "The original's name for --train."),
    VOCABULARY_FLAG,
    Flag("clip_gradients", bool, "The original's: limit the gradient's norm to 0.01."),
    Flag("use_bfloat16", bool, "The original's name for --dtype bfloat16."),
    Flag("use_mixed_precision", bool, "The original's name for --dtype float16."),
    Flag("max_training_step", int, "The original's name for --steps; 0 or less for no end."),
    Flag("tpu_nodes", str, "The original's: any name means --platform tpu."),
]
_PRESET, _PARAMETERS = "gptsan", "train_params.json"
_OWN_FOLDER = "longloom"
_SETTINGS = {
    "train_params": {
        "output_dir": None,
        "batch_size": "training.batch_size",
        "base_lr": "schedule.learning_rate",
        "num_warmup_steps": "schedule.warmup_steps",
        "max_to_keep_save": "training.keep_last",
        "checkpoint_per_hours": "training.keep_hours",
        "checkpoint_per_steps": "training.save_every",
    },
    "model_params": {
        "num_contexts": "model.context",
        "num_switch_layers": "model.switch_layers",
        "num_ext_layers": "model.ext_layers",
        "num_hidden": "model.width",
        "num_header": "model.heads",
        "num_experts": "model.experts",
        "num_spout": "model.spout_size",
        "num_vocabulary": "model.vocab_size",
        "num_pallarelizm": None,
        "train_mode": None,
    },
}


def translate(flags: Flags) -> tuple[Flags, dict[str, Any]]:
    """Returns the flags in our spelling, and the settings that the original's flags imply."""
    flags, changes = Flags(**vars(flags)), dict[str, Any]()
    theirs = [f"--{flag.name}" for flag in FLAGS if getattr(flags, flag.name) is not None]
    merge_flag(flags, "train", flags.input_files, "--input_files")
    merge_flag(flags, "tokenizer", flags.vocabulary, "--vocabulary")
    merge_flag(flags, "steps", max(flags.max_training_step or 0, 0) or None, "--max_training_step")
    merge_flag(flags, "platform", "tpu" if flags.tpu_nodes else None, "--tpu_nodes")
    merge_flag(flags, "dtype", "bfloat16" if flags.use_bfloat16 else None, "--use_bfloat16")
    half = "float16" if flags.use_mixed_precision else None
    merge_flag(flags, "dtype", half, "--use_mixed_precision")
    flags.original = theirs and flags.preset is None
    if flags.original:
        log.info(f"{theirs[0]} belongs to the original trainer, so the preset is `{_PRESET}`.")
        flags.preset, flags.train = _PRESET, flags.train or "*.tfrecord"
        flags.parameter_file = flags.parameter_file or (None if flags.init_from else _PARAMETERS)
        flags.tokenizer = flags.tokenizer or (VOCABULARY if Path(VOCABULARY).is_file() else None)
    if flags.parameter_file:
        changes |= _read_parameters(local(flags.parameter_file), flags)
    return flags, changes | ({"optimizer.clip_norm": 0.01} if flags.clip_gradients else {})


def saved_settings(path: Path) -> dict[str, Any]:
    """Returns the sizes in a checkpoint's parameters.json."""
    record = _read(path, dict)
    sizes = _section(record.get("model_params", record), "model_params", path)
    return {"model.vocab_size": 36_000, "model.context": 1280, "model.ext_layers": 0} | sizes


def read_frozen(path: Path) -> list[Any]:
    return _read(path, list)


def _read_parameters(path: Path, flags: Flags) -> dict[str, Any]:
    record, changes = _read(path, dict), dict[str, Any]()
    for name, section in record.items():
        require_choice(str(path), name, _SETTINGS)
        changes |= _section(section, name, path)
    if "model.context" in changes:
        changes["data.length"] = changes["model.context"]
    if "training.save_every" in changes:
        changes["training.eval_every"] = changes["training.save_every"]
    if changes.get("training.keep_hours") == 0:
        changes["training.keep_hours"] = None
    if record.get("model_params", {}).get("num_pallarelizm", 1) != 1:
        log.info("num_pallarelizm is without effect here: --mesh lays the devices out.")
    if output := record.get("train_params", {}).get("output_dir"):
        folder = Path(str(output)).expanduser()
        if (folder / SAVED_PARAMETERS).exists() and not flags.init_from:
            log.info(f"{folder} holds a model of the original's, so training starts from it.")
            flags.init_from, folder = folder, folder / _OWN_FOLDER
        flags.workdir = flags.workdir or folder
    return changes


def _section(record: object, name: str, path: Path) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise UserError(f"{path}: {name} must be a JSON object.")
    for key in record:
        require_choice(f"{path}, {name}", key, _SETTINGS[name])
    return {ours: record[key] for key, ours in _SETTINGS[name].items() if ours and key in record}


def _read(path: Path, kind: type) -> Any:
    try:
        value = json.loads(text := TextReader().text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None
    require(isinstance(value, kind), f"{path} must hold a JSON {kind.__name__}, not {text[:20]!r}.")
    return value
