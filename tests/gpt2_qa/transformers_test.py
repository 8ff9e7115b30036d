"""Imports and exports against Transformers itself."""

import json

import numpy as np
import pytest

from longloom.common.language.generation import generate
from longloom.common.language.sampling import Sampling
from longloom.gpt2_qa.load import load
from tests.gpt2_qa.small import all_logits, ask_transformers, write_pairs
from tests.support.byte_pairs import write_byte_pairs

PROMPTS = ["a loom", "we weave", "the warp and the weft we"]
CONFIG = {"vocab_size": 261, "n_positions": 64, "n_embd": 24, "n_head": 3, "n_layer": 2}
CONFIG |= {"eos_token_id": 260, "bos_token_id": 260}


def check_agreement(run, theirs, max_tokens=None):
    model = load(run)
    logits = all_logits(model.abstract_model.bind(model.parameters), theirs["ids"])
    np.testing.assert_allclose(logits, theirs["logits"], atol=1e-4)
    ours = {
        name: generate(
            model, PROMPTS, max_tokens=max_tokens, sampling=Sampling(temperature=0, beams=n)
        )
        for name, n in (("greedy", 1), ("beams", 3))
    }
    assert ours == json.loads(str(theirs["answers"]))
    return ours


@pytest.mark.parametrize(
    ("safetensors", "fields"), [(True, {}), (False, {"n_inner": 40, "activation_function": "gelu"})]
)
def test_an_import_and_its_adapted_export_agree(tool, tmp_path, safetensors, fields):
    base, export = write_byte_pairs(tmp_path / "base"), tmp_path / "export"
    request = {
        "config": CONFIG | fields,
        "safetensors": safetensors,
        "options": {"max_new_tokens": 12},
    }
    theirs = ask_transformers(tmp_path, model=base, prompts=PROMPTS, **request)
    assert tool("gpt2_qa.convert", "--source", base, "--workdir", tmp_path / "plain").status == 0
    answers = check_agreement(tmp_path / "plain", theirs, max_tokens=12)
    assert answers["greedy"] != answers["beams"]

    data = write_pairs(
        tmp_path / "pairs.jsonl", zip(PROMPTS, ["of wood", "yes", "do"], strict=True)
    )
    flags = "--base_model", base, "--train", data, "--lora_rank=4", "--learning_rate=0.02"
    assert tool("gpt2_qa.train", *flags, "--steps=60", "--workdir", tmp_path / "run").status == 0
    assert tool("gpt2_qa.convert", "--workdir", tmp_path / "run", "--export", export).status == 0
    check_agreement(tmp_path / "run", ask_transformers(tmp_path, model=export, prompts=PROMPTS))
