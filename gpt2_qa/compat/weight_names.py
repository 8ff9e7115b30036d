"""Our parameters' names in Hugging Face's and TensorFlow's GPT-2. The layouts are the same."""

import re
from collections.abc import Mapping

import numpy as np

from longloom.common.base.errors import require
from longloom.common.nn.parameters import Parameters
from longloom.gpt2_qa.config import ModelConfig
from longloom.gpt2_qa.model import abstract_model

TENSORFLOW_WEIGHT = re.compile(r"model/(?!.*/(Adam|Adagrad|adafactor)).*")
_LAYERS = {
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
    "kernel": "weight",
    "scale": "weight",
}
_OURS = re.compile("|".join(_LAYERS))
_MASK = re.compile(r"h\.\d+\.attn\.(masked_)?bias")


def hugging_face_name(ours: str) -> str:
    return _OURS.sub(lambda part: _LAYERS[part[0]], ours)


def tensorflow_name(ours: str) -> str:
    ending = {"kernel": "/w", "scale": "/g", "bias": "/b"}.get(ours.rpartition(".")[2], "")
    layer = hugging_face_name(ours).rpartition(".")[0]
    return "model/" + re.sub(r"^h\.", "h", layer).replace(".", "/") + ending


def from_hugging_face(
    weights: Mapping[str, np.ndarray], config: ModelConfig, source: object
) -> Parameters:
    named = {name.removeprefix("transformer."): value for name, value in weights.items()}
    output = named.pop("lm_head.weight", None)
    if output is not None:
        require(
            np.array_equal(output, named.setdefault("wte.weight", output)),
            f"{source} has an output matrix of its own, and GPT-2 ties it to the embedding.",
        )
    named = {name: value for name, value in named.items() if not _MASK.fullmatch(name)}
    return _renamed(
        named, {hugging_face_name(n): n for n in abstract_model(config).shapes}, config, source
    )


def from_tensorflow(
    weights: Mapping[str, np.ndarray], config: ModelConfig, source: object
) -> Parameters:
    named = {name: x[0] if x.ndim == 3 and len(x) == 1 else x for name, x in weights.items()}
    return _renamed(
        named, {tensorflow_name(n): n for n in abstract_model(config).shapes}, config, source
    )


def _renamed(
    weights: Mapping[str, np.ndarray], ours: Mapping[str, str], config: ModelConfig, source: object
) -> Parameters:
    parameters = {ours.get(name, name): np.asarray(x, np.float32) for name, x in weights.items()}
    abstract_model(config).check(
        parameters, source, {ours.get(name, name): name for name in weights}
    )
    return parameters
