"""Reads Meliad's checkpoints: Flax msgpack files with parameters, optimizer slots and a step."""

import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import serialization, traverse_util

from longloom.common.base.errors import UserError, require
from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.base.remote import local
from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.runs.checkpoints import Position
from longloom.common.runs.run_folder import write_imported
from longloom.common.training.optimizers import build_optimizer
from longloom.common.training.step import TrainState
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


def import_checkpoint(
    source: PathLike, workdir: PathLike, config: HtransConfig, tokenizer: Tokenizer | None
) -> None:
    """Writes a run folder. It has the optimizer too, if that is the one that `config` names."""
    path = _newest(local(source))
    try:
        saved = serialization.msgpack_restore(path.read_bytes())["optimizer"]
        step = int(saved["state"]["step"])
        stored = traverse_util.flatten_dict(saved["target"]["decoder"], sep="/")
        slots = traverse_util.flatten_dict(saved["state"]["param_states"]["decoder"], sep="/")
    except (ValueError, LookupError, TypeError, AssertionError) as error:
        raise UserError(f"{path} is not a Meliad checkpoint: {error!r}.") from None
    theirs = {_our_name(name): name for name in stored}
    parameters = {name: _our_form(name, stored[there]) for name, there in theirs.items()}
    model = abstract_model(config.model)
    model.check(parameters, path, aliases=theirs)
    state = _training_state(
        config, model, step, {n: _slots_of(slots, t) for n, t in theirs.items()}
    )
    tokenizer = tokenizer or _usual_tokenizer(config)
    write_imported(workdir, FAMILY, config, parameters, Position(step=step), tokenizer, state)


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


def _slots_of(slots: Parameters, name: str) -> dict[str, np.ndarray]:
    return {ours: slots[f"{name}/{x}"] for ours, x in _SLOTS.items() if f"{name}/{x}" in slots}


def _training_state(
    config: HtransConfig, model: AbstractModel[Any], step: int, slots: dict[str, Parameters]
) -> TrainState | None:
    def filled(path: Any, like: Any) -> np.ndarray:
        if not like.shape:
            return np.array(step, like.dtype)
        name = path[-1].key
        slot = _our_form(name, slots[name][path[-2].name])
        return slot.reshape(like.shape)

    empty = jax.eval_shape(build_optimizer(config.optimizer, model.axes, 1.0).init, model.shapes)
    try:
        optimizer = jax.tree.map_with_path(filled, empty)
    except (KeyError, ValueError):
        log.warning(f"The optimizer is not {config.optimizer.name}, so only weights are imported.")
        return None
    return TrainState({}, optimizer, None, None)  # type: ignore[arg-type]


def _usual_tokenizer(config: HtransConfig) -> Tokenizer:
    size = config.model.vocab_size
    if config.data.dataset != "pg19_tokens":
        tokenizer = load_tokenizer(named_datasets.tokenizer_name(config))
        if tokenizer.vocab_size <= size:
            return tokenizer
    log.info("Without --tokenizer this model reads no text, only .npy files of ids.")
    return PlainIds(size)
