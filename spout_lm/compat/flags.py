"""The flags and parameter files that only GPTSAN's TensorFlow trainer has, as ours."""

import json
from pathlib import Path
from typing import Any

from longloom.common.base.buckets import locate
from longloom.common.base.errors import UserError, require, require_choice
from longloom.common.base.flags import Flag, Flags
from longloom.common.base.logs import log
from longloom.common.base.settings import Settings
from longloom.common.base.text import TextReader
from longloom.datasets.records import VOCABULARY_FLAG
from longloom.spout_lm.config import ModelConfig

SAVED_PARAMETERS, VOCABULARY = "parameters.json", "ja-swe36k.txt"
FROZEN_FLAG = Flag("ignore_parameters", str, "A JSON list of the TensorFlow names to freeze.")
FLAGS = [
    Flag("parameter_file", str, "GPTSAN's train_params.json."),
    Flag("input_files", str, "GPTSAN's name for --train."),
    VOCABULARY_FLAG,
    Flag("clip_gradients", bool, "GPTSAN's: limit the gradient's norm to 0.01."),
    Flag("use_bfloat16", bool, "GPTSAN's name for --dtype bfloat16."),
    Flag("use_mixed_precision", bool, "GPTSAN's name for --dtype float16."),
    Flag("max_training_step", int, "GPTSAN's name for --steps; 0 or less for no end."),
    Flag("tpu_nodes", str, "GPTSAN's: any name means --platform tpu."),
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


def translate(flags: Flags) -> tuple[Flags, Settings]:
    """Returns the flags in our spelling, and the settings that GPTSAN's flags imply."""
    theirs = flags.given(FLAGS)
    flags = flags.with_aliases(train="input_files", tokenizer="vocabulary")
    flags = flags.merged(
        "steps", max(flags.max_training_step or 0, 0) or None, "--max_training_step"
    )
    if flags.tpu_nodes:
        flags = flags.merged("platform", "tpu", "--tpu_nodes")
    if flags.use_bfloat16:
        flags = flags.merged("dtype", "bfloat16", "--use_bfloat16")
    if flags.use_mixed_precision:
        flags = flags.merged("dtype", "float16", "--use_mixed_precision")
    as_script = bool(theirs) and flags.preset is None
    if as_script:
        log.info(f"{theirs[0]} belongs to GPTSAN's trainer, so the preset is `{_PRESET}`.")
        flags = flags.with_defaults(
            preset=_PRESET,
            train="*.tfrecord",
            parameter_file=None if flags.init_from else _PARAMETERS,
            tokenizer=VOCABULARY if Path(VOCABULARY).is_file() else None,
        )
    changes: dict[str, Any] = {}
    if flags.parameter_file:
        flags, changes = _read_parameters(locate(flags.parameter_file), flags)
    if flags.clip_gradients:
        changes["optimizer.clip_norm"] = 0.01
    if flags.ignore_parameters:
        changes["frozen"] = _read(locate(flags.ignore_parameters), list)
    if as_script and flags.init_from is None:
        # The script's vocabulary is the tokenizer's, and it has no spout unless asked.
        changes = {"model.spout": "none", "model.vocab_size": ModelConfig.vocab_size} | changes
    return flags, changes


def saved_settings(path: Path) -> dict[str, Any]:
    """Returns the sizes in a checkpoint's parameters.json."""
    record = _read(path, dict)
    sizes = _section(record.get("model_params", record), "model_params", path)
    return {"model.vocab_size": 36_000, "model.context": 1280, "model.ext_layers": 0} | sizes


def _read_parameters(path: Path, flags: Flags) -> tuple[Flags, dict[str, Any]]:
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
            log.info(f"{folder} holds a TensorFlow checkpoint, so training starts from it.")
            flags = flags.replace(init_from=folder)
            folder /= _OWN_FOLDER
        flags = flags.with_defaults(workdir=folder)
    return flags, changes


def _section(record: object, name: str, path: Path) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise UserError(f"{path}: {name} must be a JSON object.")
    for key in record:
        require_choice(f"{path}, {name}", key, _SETTINGS[name])
    return {ours: record[key] for key, ours in _SETTINGS[name].items() if ours and key in record}


def _read(path: Path, kind: type) -> Any:
    text = TextReader().text(path)
    try:
        value = json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None
    require(isinstance(value, kind), f"{path} must hold a JSON {kind.__name__}, not {text[:20]!r}.")
    return value
