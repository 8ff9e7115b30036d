"""Translates the gin bindings of trax-reformer, and of Trax 1.4.1, into our settings."""

from collections.abc import Mapping
from typing import Any

from longloom.common.base import settings
from longloom.common.base.bindings import Binding, Dialect
from longloom.common.base.errors import require, require_choice
from longloom.reformer.config import ReformerConfig

ATTENTION = {
    "SelfAttention": "local",
    "LSHSelfAttention": "lsh",
    "TimeBinCausalAttention": "local",
    "LSHCausalAttention": "lsh",
}
ACTIVATIONS = {"Relu": "relu", "FastGelu": "gelu", "Gelu": "exact_gelu"}
_OPTIMIZERS = {"Adam": "adamw", "Adafactor": "adafactor", "Momentum": "sgd"}
_SCHEDULE = "factors constant warmup_steps decay_factor steps_per_decay steps_per_cycle"

RENAMED = {
    "ReformerLM.vocab_size": "model.vocab_size",
    "ReformerLM.d_model": "model.width",
    "ReformerLM.d_ff": "model.ff_width",
    "ReformerLM.n_layers": "model.layers",
    "ReformerLM.n_heads": "model.heads",
    "ReformerLM.d_attention_key": "model.key_size",
    "ReformerLM.d_attention_value": "model.value_size",
    "ReformerLM.dropout": "model.dropout",
    "ReformerLM.max_len": "model.max_length",
    "LayerNorm.epsilon": "model.norm_epsilon",
    "SelfAttention.share_qk": "model.local_shared_qk",
    "SelfAttention.attention_dropout": "model.local_dropout",
    "LSHSelfAttention.chunk_len": "model.lsh_chunk",
    "LSHSelfAttention.n_hashes": "model.lsh_rounds",
    "LSHSelfAttention.attention_dropout": "model.lsh_dropout",
    "TimeBinCausalAttention.share_qk": "model.local_shared_qk",
    "TimeBinCausalAttention.dropout": "model.local_dropout",
    "LSHCausalAttention.n_buckets": "model.lsh_buckets",
    "LSHCausalAttention.n_hashes": "model.lsh_rounds",
    "LSHCausalAttention.dropout": "model.lsh_dropout",
    "Adam.b1": "optimizer.b1",
    "Adam.b2": "optimizer.b2",
    "Adam.eps": "optimizer.epsilon",
    "Adam.weight_decay_rate": "optimizer.shrink",
    "Adam.clip_grad_norm": "optimizer.clip_norm",
    "train.steps": "training.steps",
    "train.eval_frequency": "training.eval_every",
    **{f"MultifactorSchedule.{name}": f"schedule.{name}" for name in _SCHEDULE.split()},
    **{f"multifactor.{name}": f"schedule.{name}" for name in _SCHEDULE.split()},
}

# These mean nothing when they are None, 0 or empty.
_RENAMED_IF_SET = {
    "ReformerLM.axial_pos_shape": "model.axial_shape",
    "ReformerLM.pos_axial_shape": "model.axial_shape",
    "ReformerLM.d_axial_pos_embs": "model.axial_widths",
    "ReformerLM.pos_d_axial_embs": "model.axial_widths",
    "ReformerLM.ff_chunk_size": "model.block_tokens",
    "SelfAttention.chunk_len": "model.local_chunk",
    "TimeBinCausalAttention.bin_length": "model.local_chunk",
    "LSHSelfAttention.n_buckets": "model.lsh_buckets",
}
_CHUNK_COUNTS = {
    "TimeBinCausalAttention.n_bins": "model.local_chunk",
    "LSHCausalAttention.n_bins": "model.lsh_chunk",
}
_CHOICES = {
    "ReformerLM.attention_type": ("model.attention", ATTENTION),
    "ReformerLM.ff_activation": ("model.activation", ACTIVATIONS),
    "train.optimizer": ("optimizer.name", _OPTIMIZERS),
}

# Any other value would be another model.
_FIXED: dict[str, tuple[Any, ...]] = {
    "train.model": ("ReformerLM",),
    "ReformerLM.pos_type": (None, "", "axial"),
    "ReformerLM.pos_start_from_zero_prob": (1,),
    "ReformerLM.pos_max_offset_to_add": (0,),
    "ReformerLM.ff_use_sru": (0,),
    "ReformerLM.ff_sparsity": (0,),
    "ReformerLM.loss_sparsity": (0,),
    "ReformerLM.loss_d_lowrank": (0,),
    "ReformerLM.attention_chunk_size": (0,),
    "LayerNorm.center": (True,),
    "SelfAttention.n_chunks_before": (0, 1),  # 0 is checked against the chunk, below.
    "LSHSelfAttention.n_chunks_before": (1,),
    **{
        f"{kind}.{name}": (value,)
        for kind in ("SelfAttention", "LSHSelfAttention")
        for name, value in {
            "causal": True,
            "masked": False,
            "bias": False,
            "n_chunks_after": 0,
        }.items()
    },
    "LSHCausalAttention.rehash_each_round": (True,),
    "LSHCausalAttention.one_rng": (False,),
    "LSHCausalAttention.hard_k": (0,),
    "LSHCausalAttention.drop_for_hash_rate": (0,),
}

_TUNING = (
    "mode n_parallel_heads predict_mem_len predict_drop_len use_python_loop use_reference_code "
    "output_dropout"
)
_IDLE_ARGUMENTS = {
    "ReformerLM": "mode share_qk n_chunks n_attention_chunks loss_sparsity_type loss_sparsity_prob",
    "SelfAttention": _TUNING,
    "LSHSelfAttention": f"{_TUNING} share_qk max_length_for_buckets",
    "LSHCausalAttention": "allow_duplicate_attention attend_across_buckets factorize_hash "
    "max_len_for_inference bucket_capacity_for_inference",
    "Adam": "learning_rate",
    "train": "eval_steps inputs checkpoints_at save_graphs",
}
_IDLE_CLASSES = ("TransformerLM", "MemoryEfficientCausalAttention", "batch_fn", "batcher", "inputs")
_READ_BELOW = [name.split(".") for name in (*_RENAMED_IF_SET, *_CHUNK_COUNTS, *_CHOICES)]
_DIALECT = Dialect(
    doc="docs/reformer.md",
    renamed=RENAMED,
    combined={kind: " ".join(b for a, b in _READ_BELOW if a == kind) for kind, _ in _READ_BELOW},
    fixed=_FIXED,
    idle=_IDLE_ARGUMENTS | dict.fromkeys(_IDLE_CLASSES, "*"),
)
MODEL_CLASSES = ("ReformerLM", "LayerNorm", *ATTENTION)


def translate(bindings: Mapping[str, Binding], start: ReformerConfig) -> dict[str, Any]:
    """Returns the changes to `start` that the bindings, ours or theirs, stand for."""
    ours, changes = settings.flatten(start), dict[str, Any]()
    for name, (value, place) in bindings.items():
        if name in _RENAMED_IF_SET and value:
            changes[_RENAMED_IF_SET[name]] = value
        elif name in _CHOICES:
            setting, choices = _CHOICES[name]
            changes[setting] = _choose(value, choices, f"{place}: {name}")
    changes |= _DIALECT.translate(bindings, ours)
    values = {name: binding.value for name, binding in bindings.items()}
    return _implied(values, changes, ours) | changes


def _choose(value: Any, choices: Mapping[str, str], setting: str) -> Any:
    if isinstance(value, tuple):
        return tuple(_choose(item, choices, setting) for item in value)
    require_choice(setting, str(value), choices)
    return choices[value]


def _implied(values: Mapping[str, Any], changes: dict[str, Any], ours: dict[str, Any]) -> Any:
    """Returns the settings that follow from several of their bindings together."""
    implied: dict[str, Any] = {}
    length = (ours | changes)["model.max_length"]
    if type(length) is not int:
        return implied  # The config names the mistake.
    if "ReformerLM.max_len" in values:
        implied["data.sequence_length"] = length
    for name, setting in _CHUNK_COUNTS.items():
        count = values.get(name)
        if count is not None:
            require(
                type(count) is int and count > 0 and length % count == 0,
                f"{name}={count!r} must divide ReformerLM.max_len={length}.",
            )
            implied[setting] = length // count
    if values.get("SelfAttention.chunk_len", 0) is None:
        implied["model.local_chunk"] = length
    require(
        values.get("SelfAttention.n_chunks_before") != 0
        or not values.get("SelfAttention.chunk_len")
        or "local" not in (ours | changes)["model.attention"],
        "SelfAttention.n_chunks_before=0 is not supported: a chunk also sees the one before it.",
    )
    if "ReformerLM.pos_type" in values:
        implied["model.positions"] = values["ReformerLM.pos_type"] or "learned"
    elif "ReformerLM.axial_pos_shape" in values:
        implied["model.positions"] = "axial" if values["ReformerLM.axial_pos_shape"] else "learned"
    if "schedule.constant" in changes:
        implied["schedule.learning_rate"] = None
    return implied
