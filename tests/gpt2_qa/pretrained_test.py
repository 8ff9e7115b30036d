"""The real GPT-2 from the Hub against Transformers."""

import inspect
import json

import numpy as np
import pytest

from longloom.common.language.evaluation import evaluate
from longloom.common.language.weights import quantized
from longloom.gpt2_qa.load import load
from tests.gpt2_qa.small import all_logits, ask_transformers

NAME = "openai-community/gpt2"
PROMPTS = ["Hello", "A weaver's café, 織物 🧵 and the three  things that a loom needs:"]


def test_logits_and_greedy_output_agree_and_8_bits_cost_little(tool, tmp_path):
    result = tool("gpt2_qa.convert", "--source", NAME, "--workdir", tmp_path / "run")
    if "cannot be had from the Hub" in result.err:
        pytest.skip(result.err)
    assert result.status == 0, result.err
    theirs = ask_transformers(tmp_path, model=NAME, prompts=PROMPTS, options={"max_new_tokens": 24})

    model = load(tmp_path / "run")
    assert model.tokenizer.encode(PROMPTS[-1]).tolist() == theirs["ids"].tolist()
    logits = all_logits(model.abstract_model.bind(model.parameters), theirs["ids"])
    np.testing.assert_allclose(logits, theirs["logits"], atol=1e-3, rtol=0)
    flags = "--workdir", tmp_path / "run", "--max_tokens=24", "--jsonl"
    lines = tool("gpt2_qa.generate", *flags, stdin="\n".join(PROMPTS).encode()).out.splitlines()
    assert [json.loads(x)["text"] for x in lines] == json.loads(str(theirs["answers"]))["greedy"]

    (tmp_path / "text.txt").write_text(inspect.getdoc(json) + inspect.getdoc(inspect))
    scores = [evaluate(x, tmp_path / "text.txt")["perplexity"] for x in (model, quantized(model))]
    assert 0 < abs(scores[1] / scores[0] - 1) < 0.01
