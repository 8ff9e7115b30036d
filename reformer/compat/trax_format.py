"""Reads and writes checkpoints of Trax 1.4.1's ReformerLM, without importing Trax.

A checkpoint is a gzipped pickle with a flat list of weights, or with the list in a file beside
it. It does not describe its model: Trax writes that to config.gin.
"""

import gzip
import pickle
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from longloom.common.base import settings
from longloom.common.base.bindings import Binding
from longloom.common.base.errors import UserError, require
from longloom.common.base.pickles import load_plain
from longloom.common.base.text import open_decompressed
from longloom.common.nn.parameters import Parameters
from longloom.reformer.compat import gin_names
from longloom.reformer.config import ModelConfig, ReformerConfig

CHECKPOINT, CONFIG = "model.pkl.gz", "config.gin"

_DEFAULTS = {
    "ReformerLM.d_model": 512,
    "ReformerLM.d_ff": 2048,
    "ReformerLM.d_attention_key": 64,
    "ReformerLM.d_attention_value": 64,
    "ReformerLM.n_layers": 6,
    "ReformerLM.n_heads": 8,
    "ReformerLM.dropout": 0.1,
    "ReformerLM.max_len": 2048,
    "ReformerLM.attention_type": "SelfAttention",
    "ReformerLM.pos_type": None,
    "ReformerLM.ff_activation": "FastGelu",
    "SelfAttention.chunk_len": None,
    "SelfAttention.n_chunks_before": 0,
    "LSHSelfAttention.chunk_len": 128,
}


class _Ignored:
    """Stands in for the signatures that Trax stores beside the weights."""

    def __setstate__(self, state: Any) -> None:
        pass


def _device_array(rebuild: Any, arguments: Any, state: Any, *_: Any) -> np.ndarray:
    array = rebuild(*arguments)
    array.__setstate__(state)
    return array


_STAND_INS = {
    "trax.shapes.ShapeDtype": _Ignored,
    "jax._src.array._reconstruct_array": _device_array,
}


def read_settings(bindings: Mapping[str, Binding], vocab_size: int) -> dict[str, Any]:
    """Returns the model's settings. Bindings of Trax's data and training loop are passed over."""
    defaults = {name: Binding(value, "Trax's default") for name, value in _DEFAULTS.items()}
    classes = (*gin_names.MODEL_CLASSES, "model")
    theirs = {name: b for name, b in bindings.items() if name.partition(".")[0] in classes}
    require(
        theirs,
        f"A Trax checkpoint does not describe its model. Put {CONFIG} beside it, or give its "
        "ReformerLM bindings with --gin_file or --gin_param.",
    )
    changes = gin_names.translate(defaults | theirs, ReformerConfig())
    require(
        "lsh" not in changes["model.attention"] or "model.lsh_buckets" in changes,
        "Trax chose its buckets from the row length. Give --gin_param "
        "LSHSelfAttention.n_buckets=N, which was twice the length over the chunk.",
    )
    return {"model.vocab_size": vocab_size} | changes


def read_checkpoint(path: Path) -> tuple[list[np.ndarray], int]:
    """Returns the flat weights and the step."""
    with open_decompressed(path) as file:
        saved = load_plain(file, path, _STAND_INS)
    require(
        isinstance(saved, dict) and "flat_weights" in saved,
        f"{path} is not a checkpoint of Trax 1.4.1: it has no flat_weights.",
    )
    weights = saved["flat_weights"]
    if isinstance(weights, int):
        beside = path.with_name(path.name.removesuffix("pkl.gz") + "weights.npy.gz")
        weights = list(_read_arrays(beside))
    require(
        weights and all(isinstance(w, np.ndarray) and w.ndim for w in weights),
        f"{path}: flat_weights is not a list of arrays.",
    )
    # Trax stores bfloat16 as its bits.
    weights = [w.view(jnp.bfloat16) if w.dtype == np.uint16 else w for w in weights]
    return [w.astype(np.float32) for w in weights], int(saved.get("step", 0))


def to_parameters(weights: list[np.ndarray], config: ModelConfig, source: object) -> Parameters:
    names = list(_names(config))
    require(
        len(names) == len(weights),
        f"{source} has {len(weights)} arrays, and the model that the gin bindings describe has "
        f"{len(names)}. Check n_layers, attention_type and pos_type.",
    )
    parameters = {}
    for name, weight in zip(names, weights, strict=True):
        if _is_by_head(name) and not name.endswith("out.kernel"):
            require(
                weight.ndim == 3 and len(weight) == config.heads,
                f"{source}: {name} has shape {weight.shape}, not one for {config.heads} heads.",
            )
            weight = weight.swapaxes(0, 1).reshape(weight.shape[1], -1)
        parameters[name] = weight.reshape(-1, weight.shape[-1]) if weight.ndim > 2 else weight
    return parameters


def write(folder: Path, config: ModelConfig, parameters: Parameters, step: int) -> None:
    """Writes what `ReformerLM.init_from_file` reads, and the gin file that builds that model."""
    (folder / CONFIG).write_text(_gin_text(config))
    length = config.position_limit
    buckets = np.zeros((config.heads, config.lsh_rounds * length), np.int32)
    keys = np.arange(2 * config.heads, dtype=np.uint32).reshape(-1, 2)
    # Each dropout layer keeps its rate as state: two in every layer, and one at either end.
    rate = np.array(config.dropout, np.float32)
    state: list[Any] = []
    for kind in config.kinds:
        state += [buckets, keys, rate, rate] if kind == "lsh" else [rate, rate]
    saved = {
        "step": step,
        "flat_weights": [_as_trax(name, parameters[name], config) for name in _names(config)],
        "flat_state": [rate, *state, rate],
        "input_signature": np.zeros((1, length), np.int32),
    }
    with gzip.open(folder / CHECKPOINT, "wb", compresslevel=2) as file:
        pickle.dump(saved, file, protocol=4)


def _names(config: ModelConfig) -> Iterator[str]:
    """Yields our parameters' names in the order of Trax's flat weights."""
    yield "embedding"
    if config.positions == "axial":
        yield from (f"positions.tables.{i}" for i in range(len(config.axial_shape)))
    else:
        yield "positions.table"
    norm = ("norm.scale", "norm.bias")
    for i, kind in enumerate(config.kinds):
        key = ["key"] if kind == "local" and not config.local_shared_qk else []
        kernels = [f"{name}.kernel" for name in ("query", *key, "value", "out")]
        yield from (f"layers.{i}.attention.{name}" for name in (*norm, *kernels))
        dense = ("up.kernel", "up.bias", "down.kernel", "down.bias")
        yield from (f"layers.{i}.feed_forward.{name}" for name in (*norm, *dense))
    yield from (f"head.{name}" for name in (*norm, "out.kernel", "out.bias"))


def _is_by_head(name: str) -> bool:
    return ".attention." in name and name.endswith(".kernel")


def _as_trax(name: str, weight: np.ndarray, config: ModelConfig) -> np.ndarray:
    weight = np.asarray(weight)
    if name.startswith("positions.tables"):
        axis = int(name.rpartition(".")[2])
        rows = [n if i == axis else 1 for i, n in enumerate(config.axial_shape)]
        return weight.reshape(1, *rows, -1)
    if not _is_by_head(name):
        return weight
    if name.endswith("out.kernel"):
        return weight.reshape(config.heads, -1, config.width)
    return weight.reshape(config.width, config.heads, -1).swapaxes(0, 1)


def _gin_text(config: ModelConfig) -> str:
    activations = {ours: theirs for theirs, ours in gin_names.ACTIVATIONS.items()}
    require(
        config.positions != "rotary" and config.activation in activations,
        f"Trax's ReformerLM has no counterpart to model.positions={config.positions!r} with "
        f"model.activation={config.activation!r}. The `book` and `base` presets can be exported.",
    )
    for name in ("ngrams", "matches", "unwrap", "lsh_shift"):
        require(not getattr(config, name), f"Trax's ReformerLM has no counterpart to model.{name}.")
    values = {f"model.{name}": value for name, value in settings.flatten(config).items()}
    kinds = {"local": "@trax.layers.SelfAttention", "lsh": "@trax.layers.LSHSelfAttention"}
    classes = ("ReformerLM.", "LayerNorm.", "SelfAttention.", "LSHSelfAttention.")
    bound = {
        name: values[ours] for name, ours in gin_names.RENAMED.items() if name.startswith(classes)
    }
    bound |= {
        "ReformerLM.attention_type": f"[{', '.join(kinds[kind] for kind in config.attention)}]",
        "ReformerLM.ff_activation": f"@trax.layers.{activations[config.activation]}",
        "SelfAttention.chunk_len": config.local_chunk,
        "SelfAttention.n_chunks_before": 1,
        "LSHSelfAttention.n_buckets": list(config.lsh_buckets),
    }
    if config.positions == "axial":
        bound |= {
            "ReformerLM.pos_type": "'axial'",
            "ReformerLM.pos_axial_shape": config.axial_shape,
            "ReformerLM.pos_d_axial_embs": config.axial_widths,
        }
    # In full, because Trax registers more than one SelfAttention.
    lines = [
        f"trax.{'models' if name.startswith('ReformerLM') else 'layers'}.{name} = {value}"
        for name, value in sorted(bound.items())
    ]
    return "\n".join(["import trax.layers", "import trax.models", "", *lines, ""])


def _read_arrays(path: Path) -> Iterator[np.ndarray]:
    with open_decompressed(path) as file:
        while file.peek(1):  # type: ignore[attr-defined]
            try:
                yield np.lib.format.read_array(file)
            except ValueError as error:
                raise UserError(f"{path} is damaged: {error}.") from None
