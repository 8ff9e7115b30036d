"""Our parameters under the names and in the layouts of Hugging Face and of TensorFlow's GPT-2."""

import re
from collections.abc import Callable, Mapping

import numpy as np

from longloom.common.base.errors import require
from longloom.common.nn.parameters import Parameters
from longloom.gpt2_qa.config import ModelConfig
from longloom.gpt2_qa.model import abstract_model

Tensors = Mapping[str, np.ndarray]

TENSORFLOW_WEIGHT = re.compile(r"model/(?!.*/(Adam|Adagrad|adafactor)).*")
_GPT2 = {
    "attention_norm": "ln_1",
    "qkv.full": "attn.c_attn",
    "out.full": "attn.c_proj",
    "ff_norm": "ln_2",
    "up.full": "mlp.c_fc",
    "down.full": "mlp.c_proj",
    "final_norm": "ln_f",
    "blocks": "h",
    "words": "wte.weight",
    "positions": "wpe.weight",
}
_LLAMA = {
    "attention_norm": "input_layernorm",
    "qkv.full": "self_attn.{}_proj",
    "query_norm": "self_attn.q_norm",
    "key_norm": "self_attn.k_norm",
    "out.full": "self_attn.o_proj",
    "ff_norm": "post_attention_layernorm",
    "gate.full": "mlp.gate_proj",
    "up.full": "mlp.up_proj",
    "down.full": "mlp.down_proj",
    "final_norm": "norm",
    "blocks": "layers",
    "words": "embed_tokens.weight",
}
_OUTPUT = "lm_head.weight"
_BUFFER = re.compile(r".*\.(attn\.(masked_)?bias|rotary_emb\.inv_freq)")


def hugging_face_names(ours: str, config: ModelConfig) -> list[str]:
    """Llama has three matrices where we and GPT-2 have one."""
    if ours == "output":
        return [_OUTPUT]
    name = _prefix(config) + translated(ours, _GPT2 if config.is_gpt2 else _LLAMA)
    return [name.format(part) for part in "qkv"] if "{}" in name else [name]


def translated(ours: str, names: Mapping[str, str]) -> str:
    names = {**names, "kernel": "weight", "scale": "weight"}
    return re.sub("|".join(names), lambda part: names[part[0]], ours)


def parts(x: np.ndarray, count: int, config: ModelConfig) -> list[np.ndarray]:
    """Cuts the last axis into that of queries, keys and values, if `count` is 3."""
    return np.split(x, np.cumsum(config.qkv_widths)[: count - 1], axis=-1)


def to_hugging_face(parameters: Parameters, config: ModelConfig) -> dict[str, np.ndarray]:
    tensors = {}
    for ours, value in parameters.items():
        names = hugging_face_names(ours, config)
        for name, part in zip(names, parts(np.asarray(value), len(names), config), strict=True):
            tensors[name] = np.ascontiguousarray(part.T if _is_transposed(ours, config) else part)
    return tensors


def from_hugging_face(weights: Tensors, config: ModelConfig, source: object) -> Parameters:
    prefix, (words,) = _prefix(config), hugging_face_names("words", config)
    named = {
        name if name == _OUTPUT else prefix + name.removeprefix(prefix): value
        for name, value in weights.items()
        if not _BUFFER.fullmatch(name)
    }
    if config.tied_output and _OUTPUT in named:
        output = named.pop(_OUTPUT)
        require(
            np.array_equal(output, named.setdefault(words, output)),
            f"{source} has an output matrix of its own, though it is said to be the embedding.",
        )
    return _gathered(named, lambda ours: hugging_face_names(ours, config), config, source)


def tensorflow_name(ours: str) -> str:
    ending = {"kernel": "/w", "scale": "/g", "bias": "/b"}.get(ours.rpartition(".")[2], "")
    layer = translated(ours, _GPT2).rpartition(".")[0]
    return "model/" + re.sub(r"^h\.", "h", layer).replace(".", "/") + ending


def from_tensorflow(weights: Tensors, config: ModelConfig, source: object) -> Parameters:
    named = {name: x[0] if x.ndim == 3 and len(x) == 1 else x for name, x in weights.items()}
    return _gathered(named, lambda ours: [tensorflow_name(ours)], config, source)


def _gathered(
    left: dict[str, np.ndarray],
    names_of: Callable[[str], list[str]],
    config: ModelConfig,
    source: object,
) -> Parameters:
    model, parameters, aliases = abstract_model(config), {}, {}
    for ours in model.shapes:
        names = names_of(ours)
        if all(name in left and left[name].shape[1:] == left[names[0]].shape[1:] for name in names):
            joined = np.concatenate([left.pop(name) for name in names])
            joined = joined.T if _is_transposed(ours, config) else joined
            parameters[ours], aliases[ours] = np.ascontiguousarray(joined, np.float32), names[0]
    model.check(parameters | left, source, aliases | {name: name for name in left})
    return parameters


def _prefix(config: ModelConfig) -> str:
    return "transformer." if config.is_gpt2 else "model."


def _is_transposed(ours: str, config: ModelConfig) -> bool:
    return ours.endswith(".kernel") and not config.is_gpt2
