"""Small models and pairs for tests, and GPT-2 written out in NumPy."""

import json
from pathlib import Path

import numpy as np

from longloom.common.nn.parameters import parameters_of
from longloom.datasets.pairs import open_pairs
from longloom.gpt2_qa.config import ModelConfig
from longloom.gpt2_qa.examples import Example, Examples
from longloom.gpt2_qa.model import abstract_model
from longloom.gpt2_qa.packing import pack
from longloom.gpt2_qa.presets import preset
from tests.support.peers import run_peer
from tests.support.weights import with_random_weights

SMALL = ModelConfig(vocab_size=258, context=64, width=16, heads=2, layers=2)


def build(config=SMALL):
    return with_random_weights(abstract_model(config))


def write_pairs(path, pairs):
    path.write_text("".join(json.dumps({"question": q, "answer": a}) + "\n" for q, a in pairs))
    return path


def examples_of(folder, pairs, changes=None, tokenizer=None):
    store = open_pairs(write_pairs(folder / "pairs.jsonl", pairs), tokenizer)
    return Examples.whole(store, preset("tiny", changes), "pairs")


def all_logits(network, ids):
    row = pack([Example(np.array(ids), np.array(ids))], 1, len(ids), len(ids), len(ids))
    return np.asarray(network.scored_logits(row))


def plain_logits(network, ids):
    weights = {name: np.float64(value) for name, value in parameters_of(network).items()}

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * weights[f"{name}.scale"] + weights[f"{name}.bias"]

    def dense(x, name):
        return x @ weights[f"{name}.full.kernel"] + weights[f"{name}.full.bias"]

    x, heads = weights["words"][ids] + weights["positions"][: len(ids)], network.config.heads
    for block in (f"blocks.{i}" for i in range(network.config.layers)):
        qkv = dense(norm(x, f"{block}.attention_norm"), f"{block}.qkv")
        q, k, v = qkv.reshape(len(ids), 3, heads, -1).transpose(1, 2, 0, 3)
        probs = np.tril(np.exp(q @ k.mT / np.sqrt(q.shape[-1])))
        x = x + dense(np.hstack(probs / probs.sum(-1, keepdims=True) @ v), f"{block}.out")
        h = dense(norm(x, f"{block}.ff_norm"), f"{block}.up")
        h = h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))) / 2
        x = x + dense(h, f"{block}.down")
    return norm(x, "final_norm") @ weights["words"].T


def ask_transformers(folder, **request):
    """Returns what transformers_reference.py computes in the peers' environment."""
    script, output = Path(__file__).with_name("transformers_reference.py"), folder / "theirs.npz"
    run_peer(script, json.dumps(request, default=str), output)
    return np.load(output)
