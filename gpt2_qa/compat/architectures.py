"""Transformers' config.json of GPT-2, Llama, Qwen 2 and Qwen 3 as our settings, and back."""

from typing import Any

from longloom.common.base.errors import require, require_choice
from longloom.gpt2_qa.config import GPT2, LLAMA, QWEN2, QWEN3, ModelConfig

Record = dict[str, Any]

_CLASSES = {
    GPT2: "GPT2LMHeadModel",
    LLAMA: "LlamaForCausalLM",
    QWEN2: "Qwen2ForCausalLM",
    QWEN3: "Qwen3ForCausalLM",
}
# Our setting, and Transformers' default.
_GPT2_FIELDS = {
    "vocab_size": ("vocab_size", 50_257),
    "n_positions": ("context", 1024),
    "n_embd": ("width", 768),
    "n_head": ("heads", 12),
    "n_layer": ("layers", 12),
    "n_inner": ("ff_width", None),
    "layer_norm_epsilon": ("epsilon", 1e-5),
}
_LLAMA_FIELDS = {
    "vocab_size": ("vocab_size", 32_000),
    "max_position_embeddings": ("context", 2048),
    "hidden_size": ("width", 4096),
    "num_attention_heads": ("heads", 32),
    "num_key_value_heads": ("kv_heads", None),
    "head_dim": ("head_size", None),
    "num_hidden_layers": ("layers", 32),
    "intermediate_size": ("ff_width", 11_008),
    "rms_norm_eps": ("epsilon", 1e-6),
    "tie_word_embeddings": ("tied_output", False),
    "rope_theta": ("rope_theta", 10_000.0),
}
_FIELDS: dict[str, dict[str, tuple[str, Any]]] = {
    GPT2: _GPT2_FIELDS,
    LLAMA: _LLAMA_FIELDS,
    QWEN2: _LLAMA_FIELDS,
    QWEN3: _LLAMA_FIELDS | {"head_dim": ("head_size", 128)},
}
_FIXED: dict[str, Record] = {
    GPT2: {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False},
    LLAMA: {"attention_bias": False, "mlp_bias": False, "rope_interleaved": False},
    QWEN2: {"use_sliding_window": False},
    QWEN3: {"attention_bias": False, "use_sliding_window": False},
}
_SCALING = ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings")
_ACTIVATIONS = {"gelu_new": "gelu", "gelu": "exact_gelu", "relu": "relu", "silu": "silu"}
_ACTIVATIONS |= {"relu2": "squared_relu", "sigmoid": "sigmoid", "tanh": "tanh"}
_ACTIVATIONS |= {"gelu_pytorch_tanh": "gelu", "gelu_fast": "gelu", "swish": "silu"}


def model_settings(record: Record, source: object) -> Record:
    kind = str(record.get("model_type", GPT2))
    require(
        kind in _CLASSES,
        f"{source} has the architecture {kind!r}. These are known: {', '.join(_CLASSES)}.",
    )
    for name, usual in {**_FIXED[kind], "quantization_config": None}.items():
        require(
            record.get(name, usual) == usual,
            f"{source} is no standard {kind}: its {name} is {record.get(name)!r}, not {usual!r}.",
        )
    key, usual = _activation_field(kind)
    require_choice(f"{source}: {key}", record.get(key, usual), _ACTIVATIONS)
    found = {ours: record.get(name, usual) for name, (ours, usual) in _FIELDS[kind].items()}
    found |= {"architecture": kind, "activation": _ACTIVATIONS[record.get(key, usual)]}
    if kind != GPT2:
        found |= _rotary_settings(record, source)
    return {f"model.{name}": value for name, value in found.items()}


def model_record(config: ModelConfig) -> Record:
    kind = config.architecture
    record = {"architectures": [_CLASSES[kind]], "model_type": kind, **_FIXED[kind]}
    record |= {name: getattr(config, ours) for name, (ours, _) in _FIELDS[kind].items()}
    activation = next(name for name, ours in _ACTIVATIONS.items() if ours == config.activation)
    record[_activation_field(kind)[0]] = activation
    if kind != GPT2:
        record["head_dim"], record["num_key_value_heads"] = config.head_width, config.key_heads
        record["intermediate_size"] = config.hidden_width
    if config.rope_scaling:
        scaling: Record = dict(zip(_SCALING, config.rope_scaling, strict=True))
        scaling[_SCALING[-1]] = int(config.rope_scaling[-1])
        record["rope_scaling"] = {"rope_type": "llama3", **scaling}
    return record


def _activation_field(kind: str) -> tuple[str, str]:
    return ("activation_function", "gelu_new") if kind == GPT2 else ("hidden_act", "silu")


def _rotary_settings(record: Record, source: object) -> Record:
    """Transformers 5 has moved both the base and the scaling into `rope_parameters`."""
    rope = record.get("rope_scaling") or record.get("rope_parameters") or {}
    kind = rope.get("rope_type", rope.get("type", "default"))
    require(
        kind == "default" or (kind == "llama3" and rope.keys() >= set(_SCALING)),
        f"{source} has the rope scaling {rope}. Only llama3's is known, with all four numbers.",
    )
    found: Record = {"rope_scaling": [rope[name] for name in _SCALING] if kind == "llama3" else ()}
    return found | ({"rope_theta": rope["rope_theta"]} if "rope_theta" in rope else {})
