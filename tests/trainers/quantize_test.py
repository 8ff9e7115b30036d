"""Every language model scores and decodes with its matrices in 8 bits."""

import dataclasses
import importlib
import json

import pytest

from longloom.common.language.generation import generate
from longloom.common.language.sampling import Sampling
from longloom.common.language.weights import quantized
from longloom.common.nn.matrices import as_arrays
from tests.trainers.families import FAMILIES

PROMPTS = ["the loom and the", "what is 104?"]


@pytest.fixture(scope="module", params=FAMILIES[:4])
def family(request):
    return request.param


def test_8_bits_decode_as_they_score_and_cost_little(family, tiny, tool, tmp_path, monkeypatch):
    monkeypatch.setattr("longloom.common.language.weights._SHORTEST_SIDE", 16)
    assert tool(f"{family}.train", *tiny, "--steps=40", "--workdir", tmp_path).status == 0
    flags = "--workdir", tmp_path, "--data", tiny[0].removeprefix("--train=")
    exact, rounded = (
        json.loads(tool(f"{family}.evaluate", *flags, *more).out)["loss"]
        for more in ([], ["--quantize=int8"])
    )
    assert 0 < abs(rounded - exact) < 0.01
    tool(f"{family}.evaluate", *flags, "--quantize=int4").refused("--quantize", "int8")

    model = quantized(importlib.import_module(f"longloom.{family}.load").load(tmp_path))
    plain = dataclasses.replace(model, parameters=as_arrays(model.parameters))
    expected = generate(plain, PROMPTS, max_tokens=6, sampling=Sampling(temperature=0))
    flags = "--workdir", tmp_path, "--quantize=int8", "--temperature=0", "--max_tokens=6", "--jsonl"
    for more in [[], ["--draft_tokens=3"]][: 1 + model.left_padding]:
        lines = tool(f"{family}.generate", *flags, *more, stdin="\n".join(PROMPTS).encode()).out
        assert [json.loads(line)["text"] for line in lines.splitlines()] == expected
