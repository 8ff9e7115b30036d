"""Every architecture against Transformers, PEFT and llama.cpp: in, and out again after LoRA."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

from longloom.datasets.qa.chats import Turn
from longloom.gpt2_qa.convert import export_model, import_model
from longloom.gpt2_qa.load import load
from longloom.gpt2_qa.model import abstract_model
from longloom.gpt2_qa.presets import preset
from longloom.gpt2_qa.train import train
from tests.gpt2_qa.bases import CHAT, write_chats, write_tokenizer
from tests.gpt2_qa.small import all_logits
from tests.support.peers import run_peer
from tests.support.servers import llama_server

SIZES = {"vocab_size": 288, "hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2}
SIZES |= {"max_position_embeddings": 256}
GROUPED = SIZES | {"num_key_value_heads": 2, "intermediate_size": 96, "rope_theta": 500.0}
SCALING = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SCALING |= {"original_max_position_embeddings": 64}
CONFIGS = {
    "gpt2": SIZES,
    "llama": GROUPED | {"rope_scaling": SCALING},
    "qwen2": GROUPED | {"tie_word_embeddings": True},
    "qwen3": GROUPED | {"head_dim": 32},
}
ASKED = CHAT[1:4]
each = pytest.mark.parametrize("name", CONFIGS)


def ask(folder, jobs):
    script, output = Path(__file__).with_name("architectures_reference.py"), folder / "theirs.npz"
    run_peer(script, json.dumps(jobs, default=str), json.dumps(ASKED), output)
    return dict(np.load(output))


def ours(model):
    ids = model.prompt_ids([Turn(x["role"], x["content"]) for x in ASKED])
    return ids, all_logits(model.network(model.parameters), ids)


def assert_agree(model, theirs, name):
    ids, logits = ours(model)
    assert ids.tolist() == theirs[f"{name} ids"].tolist()
    np.testing.assert_allclose(logits, theirs[f"{name} logits"], atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def made(folder):
    jobs = {
        name: {"model": write_tokenizer(folder / name), "config": {"model_type": name, **config}}
        for name, config in CONFIGS.items()
    }
    return ask(folder, jobs)


@pytest.fixture(scope="module")
def exported(folder, made):
    data, jobs = write_chats(folder / "chats.jsonl", [CHAT]), {}
    changes = {"training.steps": 3, "training.batch_size": 2, "training.evaluations": 1}
    changes |= {"schedule.learning_rate": 0.05, "data.system": "Be {{ brief }}."}
    for name in CONFIGS:
        run, merged, adapters = (folder / f"{name}-{x}" for x in ("run", "merged", "adapters"))
        train(preset("lora", changes), data=data, base_model=folder / name, workdir=run)
        export_model(run, merged)
        export_model(run, adapters, adapters=True)
        jobs[name] = {"model": merged}
        jobs[f"{name} adapted"] = {"model": folder / name, "adapters": adapters}
        jobs[f"{name} unadapted"] = {"model": folder / name}
    return ask(folder, jobs)


@each
def test_an_import_from_shards_agrees(folder, made, tmp_path, name):
    assert len(list((folder / name).glob("*.safetensors"))) > 2
    import_model(folder / name, tmp_path / "run")
    model = load(tmp_path / "run")
    assert_agree(model, made, name)
    network, (ids, logits) = model.network(model.parameters), ours(model)
    cache = network.prefill(np.append([-1, -1], ids[:-1])[None], network.empty_cache(1, 128))
    np.testing.assert_allclose(network.decode(ids[-1:], cache)[0][0], logits[-1], atol=1e-4)
    if name == "llama":
        plain = abstract_model(dataclasses.replace(model.config.model, rope_scaling=()))
        assert np.abs(all_logits(plain.bind(model.parameters), ids) - logits).max() > 0.1


@each
def test_a_merged_export_and_its_adapters_agree(folder, exported, tmp_path, name):
    model = load(folder / f"{name}-run")
    assert_agree(model, exported, name)
    assert_agree(model, exported, f"{name} adapted")
    base = load(folder / f"{name}-run", system="")
    assert np.abs(ours(base)[1] - exported[f"{name} unadapted logits"]).max() > 0.01
    import_model(folder / f"{name}-merged", tmp_path / "back")
    assert_agree(load(tmp_path / "back"), exported, name)


@pytest.mark.parametrize(
    ("name", "quantize", "tolerance"), [*((x, None, 0.02) for x in CONFIGS), ("qwen3", "q8_0", 0.3)]
)
def test_llama_cpp_reads_the_same_prompt_and_agrees(
    folder, exported, tmp_path, name, quantize, tolerance
):
    run, file = folder / f"{name}-run", tmp_path / "model.gguf"
    export_model(run, file, quantize=quantize)
    model = load(run)
    weights = sum(x.nbytes for x in model.parameters.values())
    assert (file.stat().st_size < weights / 2) == bool(quantize)
    with llama_server(file) as client:
        options = {"temperature": 0, "max_tokens": 1, "logprobs": True, "top_logprobs": 8}
        options["logit_bias"] = {"64": 100}  # Half a character would come without its scores.
        reply = client.chat.completions.create(model="any", messages=ASKED, **options)
    ids, logits = ours(model)
    assert reply.usage.prompt_tokens == len(ids)
    likeliest = reply.choices[0].logprobs.content[0].top_logprobs
    logprobs = logits[-1] - np.log(np.exp(logits[-1]).sum())
    expected = logprobs[[x.id for x in likeliest]]
    np.testing.assert_allclose([x.logprob for x in likeliest], expected, atol=tolerance)
