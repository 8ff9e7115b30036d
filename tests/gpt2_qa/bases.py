"""Tiny base models with a chat template, in Transformers' files."""

import dataclasses
import json

import tokenizers

from longloom.common.nn.parameters import parameters_of
from longloom.common.weights.safetensors_files import write_safetensors
from longloom.gpt2_qa.compat.architectures import model_record
from longloom.gpt2_qa.compat.weight_names import to_hugging_face
from longloom.tokenize.hugging_face import read_definition
from tests.gpt2_qa.small import SMALL, build
from tests.support.byte_pairs import write_byte_pairs

OPEN, CLOSE = "<|open|>", "<|close|>"
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}\n"
    "<|open|>{{ m.role }}: {{ m.content | trim }}<|close|>\n"
    "{% endfor %}\n"
    "{% if add_generation_prompt %}<|open|>assistant:{% endif %}"
)
LLAMA = dataclasses.replace(
    SMALL, architecture="llama", vocab_size=264, context=256, width=32, heads=4, kv_heads=2
)
LLAMA = dataclasses.replace(LLAMA, activation="silu")
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "warp?"},
    {"role": "assistant", "content": "along"},
    {"role": "user", "content": "and the other?"},
    {"role": "assistant", "content": "we call it weft"},
]


def write_tokenizer(folder, template=TEMPLATE):
    library = tokenizers.Tokenizer.from_str(read_definition(write_byte_pairs(folder)))
    library.add_special_tokens([OPEN, CLOSE])
    library.save(str(folder / "tokenizer.json"))
    config = dict.fromkeys(("bos_token", "eos_token"), "<|endoftext|>")
    config |= {"chat_template": template, "tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def write_base(folder, config=LLAMA, template=TEMPLATE):
    write_tokenizer(folder, template)
    (folder / "config.json").write_text(json.dumps(model_record(config)))
    weights = {
        name: 0.3 * x if x.ndim == 2 else x for name, x in parameters_of(build(config)).items()
    }
    write_safetensors(folder / "model.safetensors", to_hugging_face(weights, config))
    return folder


def write_chats(path, chats):
    path.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    return path
