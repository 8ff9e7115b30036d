"""Our parameters' names and layouts in GPTSAN's checkpoints and in Hugging Face's."""

import re
from collections.abc import Sequence

import numpy as np

from longloom.spout_lm.config import ModelConfig

_ATTENTION, _FF = r"model.blocks.\1.self_attn", r"model.blocks.\1.feed_forward"
# Ours, TensorFlow's, and Hugging Face's. A * there stands for several tensors.
_NAMES = [
    ("words", "model/wte", "model.embed_tokens.weight"),
    ("positions", "model/wpe", "model.position_embeddings.weight"),
    ("ext_positions", "model/ete", "model.extra_position_embeddings.weight"),
    ("head.kernel", "model/dense/kernel", "model.last_project.weight"),
    ("head.bias", "model/dense_1/bias", "model.last_project.bias"),
    ("output_bias", "model/wob", "final_logits_bias"),
    *(
        (f"spout.hidden.{k}.kernel", f"pasts/mlp{k}/kernel", f"model.spout.{2 * k}.weight")
        for k in range(8)
    ),
    ("spout.out.kernel", "pasts/out/kernel", "model.spout.16.weight"),
]
_LAYER_NAMES = [
    ("qkv.kernel", r"att\1/qkv/kernel", f"{_ATTENTION}.self_attn.*_proj.weight"),
    ("out.kernel", r"att\1/o/kernel", f"{_ATTENTION}.self_attn.out_proj.weight"),
    ("attention_norm.scale", r"an\1/g", f"{_ATTENTION}.norm.weight"),
    ("attention_norm.bias", r"an\1/b", f"{_ATTENTION}.norm.bias"),
    ("ff_norm.scale", r"ln\1/g", f"{_FF}.norm.weight"),
    ("ff_norm.bias", r"ln\1/b", f"{_FF}.norm.bias"),
    ("ff.router.kernel", r"moe\1/switch_gating/kernel", f"{_FF}.mlp.router.classifier.weight"),
    ("ff.bypass.kernel", r"moe\1/softmlp/kernel", f"{_FF}.soft_bypass_mlp.weight"),
    ("ff.up", r"moe\1/wi/kernel", f"{_FF}.mlp.experts.expert_*.wi.weight"),
    ("ff.down", r"moe\1/wo/kernel", f"{_FF}.mlp.experts.expert_*.wo.weight"),
    ("ff.up.kernel", r"mlp\1/p1/kernel", f"{_FF}.mlp.wi.weight"),
    ("ff.up.bias", r"mlp\1/p1/bias", f"{_FF}.mlp.wi.bias"),
    ("ff.down.kernel", r"mlp\1/p2/kernel", f"{_FF}.mlp.wo.weight"),
    ("ff.down.bias", r"mlp\1/p2/bias", f"{_FF}.mlp.wo.bias"),
]
_NAMES += [(rf"layers.(\d+).{ours}", f"model/{tf}", hf) for ours, tf, hf in _LAYER_NAMES]


def tensorflow_name(ours: str) -> str:
    return _theirs(ours)[0]


def hugging_face_names(ours: str, config: ModelConfig) -> list[str]:
    name = _theirs(ours)[1]
    experts = range(config.experts if "*" in name else 1)
    parts = "qkv" if ours.endswith("qkv.kernel") else experts
    return [name.replace("*", str(part)) for part in parts]


def from_tensorflow(ours: str, value: np.ndarray) -> np.ndarray:
    if ours.endswith("qkv.kernel"):
        return value.reshape(len(value), -1)
    return value.reshape(-1, value.shape[-1]) if ours.endswith(".out.kernel") else value


def from_hugging_face(ours: str, parts: Sequence[np.ndarray]) -> np.ndarray:
    if ours.endswith(("ff.up", "ff.down")):
        return np.stack([part.T for part in parts])
    if ours.endswith(".kernel"):
        return np.concatenate([part.T for part in parts], axis=-1)
    return parts[0].ravel() if ours == "output_bias" else parts[0]


def to_hugging_face(ours: str, value: np.ndarray) -> list[np.ndarray]:
    if ours.endswith(("ff.up", "ff.down")):
        return list(value.mT)
    if ours.endswith(".kernel"):
        return np.split(value.T, 3 if ours.endswith("qkv.kernel") else 1)
    return [value[None] if ours == "output_bias" else value]


def _theirs(ours: str) -> list[str]:
    matches = ((re.fullmatch(pattern, ours), names) for pattern, *names in _NAMES)
    return next([found.expand(name) for name in names] for found, names in matches if found)
