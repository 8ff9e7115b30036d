"""Reads Meliad's checkpoints: Flax msgpack files with parameters, optimizer slots and a step."""

import functools
import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import serialization, traverse_util

from longloom.common.base.buckets import downloaded, locate
from longloom.common.base.errors import UserError, require
from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.nn.parameters import Parameters
from longloom.common.runs.checkpoints import Position
from longloom.common.runs.imported import write_imported
from longloom.common.training.optimizers import build_optimizer
from longloom.common.training.pretrained import Pretrained, Tensors
from longloom.htrans.compat import named_datasets
from longloom.htrans.config import FAMILY, HtransConfig
from longloom.htrans.model import abstract_model
from longloom.tokenize.load import load_tokenizer
from longloom.tokenize.plain_ids import PlainIds
from longloom.tokenize.tokenizer import Tokenizer

_RENAMES = [
    (r"^embed/embedding", "embedding"),
    (r"^final_layernorm", "norm"),
    (r"^final_mlp", "mlp"),
    (r"^transformer(\d+)", r"layers/\1"),
    (r"relative_positions/\w+", "distance/weights"),
    (r"external_memory_bias", "memory_gate"),
    (r"recurrent_initial_state", "recurrence/initial"),
    (r"recurrent_tbase", "recurrence"),
    (r"tbase/|_kvq/", ""),
    (r"position_embeddings", "ids"),
    (r"pre_attn_layernorm", "norm"),
    (r"pre_ffn_layernorm", "mlp_norm"),
    (r"queries_layer", "queries/project"),
    (r"queries2_layer", "cross_queries/project"),
    (r"attention_scale2", "cross_queries/scale"),
    (r"attention_scale", "queries/scale"),
    (r"(key|value)s_layer", r"pairs/\1"),
    (r"post_attn_mlp/output_layer", "out"),
    (r"post_attn_mlp", "out_gate"),
    (r"ffn/(?=\w*gate)", "mlp_gate/"),
    (r"gate_bias", "bias"),
    (r"(forget|input)_gate", r"\1"),
    (r"gate_layer", "forget"),
    (r"ffn", "mlp"),
    (r"hidden0", "up"),
    (r"output_layer", "down"),
    (r"/", "."),
]
# Optax's name for a slot: Meliad's.
_SLOTS = {
    "v_row": "v_row",
    "v_col": "v_col",
    "v": "v",
    "ema": "m",
    "mu": "grad_ema",
    "nu": "grad_sq_ema",
}


def open_checkpoint(source: PathLike, config: HtransConfig) -> Pretrained:
    """It says nothing of the model's sizes, so `config` must have them."""
    path = downloaded(_newest(locate(source)))

    def tensors() -> Tensors:
        _, stored, _ = read()
        theirs = {_our_name(name): name for name in stored}
        parameters = {name: _our_form(name, stored[there]) for name, there in theirs.items()}
        abstract_model(config.model).check(parameters, path, aliases=theirs)
        return parameters.items()

    def optimizer(like: Any) -> tuple[int, Any]:
        step, stored, slots = read()
        theirs = {_our_name(name): name for name in stored}

        def filled(place: Any, leaf: Any) -> np.ndarray:
            if not leaf.shape:
                return np.array(step, leaf.dtype)
            name, slot = place[-1].key, _SLOTS[place[-2].name]
            return _our_form(name, slots[f"{theirs[name]}/{slot}"]).reshape(leaf.shape)

        try:
            return step, jax.tree.map_with_path(filled, like)
        except (KeyError, ValueError):
            raise _OtherOptimizer(
                f"The optimizer state in {path} does not fit {config.optimizer.name}.", step
            ) from None

    read = functools.cache(functools.partial(_read, path))
    return Pretrained(name=source, settings={}, tensors=tensors, optimizer=optimizer)


def import_checkpoint(
    source: PathLike, workdir: PathLike, config: HtransConfig, tokenizer: Tokenizer | None
) -> None:
    """Writes a run folder. It has the optimizer too, if that is the one that `config` names."""
    checkpoint, model = open_checkpoint(source, config), abstract_model(config.model)
    parameters = dict(checkpoint.tensors())
    like = jax.eval_shape(build_optimizer(config.optimizer, model.axes, 1.0).init, model.shapes)
    assert checkpoint.optimizer
    try:
        step, optimizer = checkpoint.optimizer(like)
    except _OtherOptimizer as error:
        log.warning(f"The optimizer is not {config.optimizer.name}, so only weights are imported.")
        step, optimizer = error.step, None
    tokenizer = tokenizer or usual_tokenizer(config)
    state = {"optimizer": optimizer}
    write_imported(workdir, FAMILY, config, parameters, Position(step=step), tokenizer, state)


class _OtherOptimizer(UserError):
    def __init__(self, message: str, step: int):
        super().__init__(message)
        self.step = step


def _read(path: Path) -> tuple[int, Parameters, Parameters]:
    """Returns the step, the parameters and the optimizer's slots, under Meliad's names."""
    try:
        saved = serialization.msgpack_restore(path.read_bytes())["optimizer"]
        stored = traverse_util.flatten_dict(saved["target"]["decoder"], sep="/")
        slots = traverse_util.flatten_dict(saved["state"]["param_states"]["decoder"], sep="/")
        return int(saved["state"]["step"]), stored, slots
    except (ValueError, LookupError, TypeError, AssertionError) as error:
        raise UserError(f"{path} is not a Meliad checkpoint: {error!r}.") from None


def _newest(path: Path) -> Path:
    if path.is_file():
        return path
    found = [file for file in path.glob("checkpoint_*") if file.name[11:].isdecimal()]
    require(found, f"{path} has no checkpoint: neither run.json nor a file checkpoint_N.")
    return max(found, key=lambda file: int(file.name[11:]))


def _our_name(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _our_form(name: str, array: np.ndarray) -> np.ndarray:
    return np.array(array.T if name.endswith("distance.weights") else array, np.float32)


def usual_tokenizer(config: HtransConfig) -> Tokenizer:
    size = config.model.vocab_size
    if config.data.dataset != "pg19_tokens":
        tokenizer = load_tokenizer(named_datasets.tokenizer_name(config))
        if tokenizer.vocab_size <= size:
            return tokenizer
    log.info("Without --tokenizer this model reads no text, only .npy files of ids.")
    return PlainIds(size)
