"""Writes a model, its tokenizer and its chat template as one GGUF file, for llama.cpp."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from longloom.common.base.errors import UserError, require
from longloom.gpt2_qa import rotary
from longloom.gpt2_qa.chats import Templated
from longloom.gpt2_qa.compat.weight_names import parts, translated
from longloom.gpt2_qa.config import LLAMA, ModelConfig
from longloom.gpt2_qa.load import PairModel
from longloom.tokenize.hugging_face import LibraryTokenizer

_NAMES = {
    "attention_norm": "attn_norm",
    "qkv.full": "attn_{}",
    "query_norm": "attn_q_norm",
    "key_norm": "attn_k_norm",
    "out.full": "attn_output",
    "ff_norm": "ffn_norm",
    "gate.full": "ffn_gate",
    "up.full": "ffn_up",
    "down.full": "ffn_down",
    "final_norm": "output_norm",
    "blocks": "blk",
    "words": "token_embd.weight",
    "positions": "position_embd.weight",
    "output": "output.weight",
}
_Q8_BLOCK = 32
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|NUMBER"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# GGUF holds no rules for cutting text into words, only the name of one that llama.cpp has.
_PRE_TOKENIZERS = {
    ("words",): "gpt-2",
    ("digits", "words"): "smollm",
    (_WORDS.replace("NUMBER", r"\p{N}{1,3}"), "bytes"): "llama-bpe",
    (_WORDS.replace("NUMBER", r"\p{N}"), "bytes"): "qwen2",
}


def write(path: Path, model: PairModel, name: str, quantize: bool) -> None:
    config = model.config.model
    usual = "gelu" if config.is_gpt2 else "silu"
    require(
        config.activation == usual,
        f"In GGUF, {config.architecture} has the activation {usual}, not {config.activation}.",
    )
    writer = gguf.GGUFWriter(path, config.architecture)
    writer.add_name(name)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0 if quantize else gguf.LlamaFileType.ALL_F32)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_sizes(writer, config)
    _add_tokenizer(writer, model)
    for tensor, value in _tensors(model):
        value, kind = np.ascontiguousarray(value, np.float32), gguf.GGMLQuantizationType.F32
        is_product = value.ndim == 2 and tensor != _NAMES["positions"]
        if quantize and is_product and value.shape[1] % _Q8_BLOCK == 0:
            kind = gguf.GGMLQuantizationType.Q8_0
        writer.add_tensor(tensor, gguf.quantize(value, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_sizes(writer: gguf.GGUFWriter, config: ModelConfig) -> None:
    writer.add_block_count(config.layers)
    writer.add_context_length(config.context)
    writer.add_embedding_length(config.width)
    writer.add_feed_forward_length(config.hidden_width)
    writer.add_head_count(config.heads)
    if config.is_gpt2:
        writer.add_layer_norm_eps(config.epsilon)
        return
    writer.add_head_count_kv(config.key_heads)
    writer.add_key_length(config.head_width)
    writer.add_value_length(config.head_width)
    writer.add_layer_norm_rms_eps(config.epsilon)
    writer.add_rope_dimension_count(config.head_width)
    writer.add_rope_freq_base(config.rope_theta)


def _tensors(model: PairModel) -> Iterator[tuple[str, np.ndarray]]:
    config = model.config.model
    if config.rope_scaling:
        require(config.architecture == LLAMA, "In GGUF, only Llama has Llama 3's rope scaling.")
        yield "rope_freqs.weight", rotary.slowing(config)
    for ours, value in model.parameters.items():
        name = translated(ours, _NAMES)
        if "{}" not in name or config.is_gpt2:
            yield name.format("qkv"), value.T if ours.endswith(".kernel") else value
            continue
        for letter, part in zip("qkv", parts(value, 3, config), strict=True):
            if config.architecture == LLAMA and letter != "v":
                # llama.cpp turns a Llama's features in neighbouring pairs, not half a head apart.
                halves = part.reshape(len(part), -1, 2, config.head_width // 2)
                part = halves.swapaxes(2, 3).reshape(part.shape)
            yield name.format(letter), part.T


def _add_tokenizer(writer: gguf.GGUFWriter, model: PairModel) -> None:
    tokenizer, data = model.tokenizer, model.config.data
    if not isinstance(tokenizer, LibraryTokenizer) or not tokenizer.end_token:
        raise UserError(_refusal(f"the {tokenizer.kind} tokenizer of this model"))
    definition = json.loads(tokenizer.definition)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer(definition))
    known = {i: (token, gguf.TokenType.NORMAL) for token, i in definition["model"]["vocab"].items()}
    for added in definition.get("added_tokens") or []:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        known[added["id"]] = added["content"], kind
    ids = range(model.config.model.vocab_size)
    tokens = [known.get(i, (f"[PAD{i}]", gguf.TokenType.UNUSED)) for i in ids]
    writer.add_token_list([token for token, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    merges = definition["model"]["merges"]
    writer.add_token_merges([x if isinstance(x, str) else " ".join(x) for x in merges])
    named = model.chat.template.tokens if isinstance(model.chat, Templated) else {}
    start = tokenizer.special_tokens.get(named.get("bos_token", ""), tokenizer.end_id)
    writer.add_bos_token_id(data.opening[0] if data.opening else start)
    writer.add_add_bos_token(bool(data.opening))
    writer.add_eos_token_id(tokenizer.end_id)
    if not data.plain:
        writer.add_chat_template(model.chat.jinja())


def _pre_tokenizer(definition: dict[str, Any]) -> str:
    kind, normalizer = definition["model"].get("type", "BPE"), definition.get("normalizer") or {}
    require(kind == "BPE", _refusal(f"this model's {kind} tokenizer"))
    require(  # llama.cpp leaves NFC to whoever types, as it does for Qwen's own files.
        normalizer.get("type") in (None, "NFC"),
        _refusal(f"a tokenizer with the normalizer {normalizer.get('type')}"),
    )
    whole = definition.get("pre_tokenizer") or {"type": "none"}
    steps = whole.get("pretokenizers", [whole])
    found = _PRE_TOKENIZERS.get(tuple(map(_step_name, steps)))
    if found is None:
        kinds = ", ".join(step["type"] for step in steps)
        raise UserError(_refusal(f"a tokenizer that cuts words by these rules: {kinds}"))
    return found


def _step_name(step: dict[str, Any]) -> str:
    if step["type"] == "ByteLevel" and not step.get("add_prefix_space"):
        return "words" if step.get("use_regex", True) else "bytes"
    if step["type"] == "Digits" and step.get("individual_digits"):
        return "digits"
    return step["pattern"].get("Regex", "") if step["type"] == "Split" else ""


def _refusal(what: str) -> str:
    return (
        f"A GGUF export cannot hold {what}. It takes the byte-level BPE of GPT-2, SmolLM2, "
        "Llama 3 and Qwen. Export to a folder instead."
    )
