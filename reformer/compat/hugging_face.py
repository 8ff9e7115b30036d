"""Reads a Hugging Face `ReformerModelWithLMHead` folder."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from longloom.common.base.errors import require, require_choice
from longloom.common.base.files import read_json
from longloom.common.nn.parameters import Parameters
from longloom.common.weights.torch_weights import read_weights

# Their name: (ours, their default).
_SETTINGS = {
    "vocab_size": ("vocab_size", 320),
    "hidden_size": ("width", 256),
    "feed_forward_size": ("ff_width", 512),
    "attn_layers": ("attention", ["local", "lsh"] * 3),
    "num_attention_heads": ("heads", 12),
    "attention_head_size": ("key_size", 64),
    "layer_norm_eps": ("norm_epsilon", 1e-12),
    "hidden_dropout_prob": ("dropout", 0.05),
    "max_position_embeddings": ("max_length", 4096),
    "axial_pos_shape": ("axial_shape", [64, 64]),
    "axial_pos_embds_dim": ("axial_widths", [64, 192]),
    "local_attn_chunk_length": ("local_chunk", 64),
    "local_attention_probs_dropout_prob": ("local_dropout", 0.05),
    "lsh_attn_chunk_length": ("lsh_chunk", 64),
    "lsh_attention_probs_dropout_prob": ("lsh_dropout", 0.0),
    "num_hashes": ("lsh_rounds", 1),
    "num_buckets": ("lsh_buckets", None),
}
_ACTIVATIONS = {
    "relu": "relu",
    "gelu": "exact_gelu",
    "gelu_new": "gelu",
    "gelu_fast": "gelu",
    "silu": "silu",
    "swish": "silu",
}
_RENAMES = [
    (r"^reformer\.(embeddings|encoder)\.", ""),
    (r"^word_embeddings\.weight", "embedding"),
    (r"^position_embeddings\.weights", "positions.tables"),
    (r"^position_embeddings\.embedding\.weight", "positions.table"),
    (r"^layer_norm", "head.layer_norm"),
    (r"^lm_head(\.decoder)?", "head.out"),
    (r"layer_norm\.weight", "norm.scale"),
    (r"layer_norm", "norm"),
    (r"self_attention\.", ""),
    (r"query_key", "query"),
    (r"attention\.output\.dense", "attention.out"),
    (r"dense\.dense", "up"),
    (r"output\.dense", "down"),
    (r"\.weight$", ".kernel"),
]


def read_settings(folder: Path) -> dict[str, Any]:
    path = folder / "config.json"
    theirs = read_json(path)
    require(theirs.get("model_type") == "reformer", f"{path} does not describe a Reformer.")
    require(theirs.get("is_decoder"), f"{path}: is_decoder must be true, as for a language model.")
    model = {ours: theirs.get(name, default) for name, (ours, default) in _SETTINGS.items()}
    for kind in set(model["attention"]):
        for name, value in {"before": 1, "after": 0}.items():
            name = f"{kind}_num_chunks_{name}"
            require(theirs.get(name, value) == value, f"{path}: {name} must be {value}.")
    activation = theirs.get("hidden_act", "relu")
    require_choice(f"{path}: hidden_act", activation, _ACTIVATIONS)
    model |= {
        "layers": len(model["attention"]),
        "value_size": model["key_size"],
        "activation": _ACTIVATIONS[activation],
        "positions": "axial" if theirs.get("axial_pos_embds", True) else "learned",
        "lsh_buckets": model["lsh_buckets"] or _usual_buckets(model),
    }
    return {f"model.{name}": value for name, value in model.items()}


def read_parameters(folder: Path) -> Parameters:
    parameters = {}
    for name, weight in read_weights(folder).items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        if name.startswith("positions.tables"):
            weight = weight.reshape(-1, weight.shape[-1])
        if "mask_value" not in name:  # Constants, which old versions saved.
            parameters[name] = np.float32(weight.T if name.endswith(".kernel") else weight)
    return parameters


def _usual_buckets(model: dict[str, Any]) -> list[int]:
    """What Transformers settles on at full length when the config leaves it open."""
    chunks = max(1, model["max_length"] // model["lsh_chunk"])
    bits = (2 * chunks).bit_length() - 1
    if 2**bits <= 2 * max(math.isqrt(chunks), model["lsh_chunk"]):
        return [2**bits]
    return [2 ** (bits // 2), 2 ** (bits - bits // 2)]
