"""The reranker, and the T5 in it, against Transformers."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
import tokenizers

from longloom.common.parallel.meshes import mesh_of
from longloom.gpt2_qa.reranking import Reranker
from longloom.gpt2_qa.t5 import T5
from tests.support.peers import run_peer

OPTIONS = ["warp?", "weft?", "the shed?", "reed?", "a loom?"]
PROMPTS = [
    "A customer asks: which way?\nWhich FAQ answers it?\n"
    "(A) warp?\n(B) weft?\n(C) the shed?\n(D) reed?\n(E) a loom?\n(F) None of these",
    f"A customer asks: {'which way ' * 48}\nWhich FAQ answers it?\n"
    f"(A) {'a loom ' * 20}\n(B) weft?\n(C) None of these",
]
LETTERS = slice(3, 9)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t5")
    script = Path(__file__).with_name("t5_reference.py")
    run_peer(script, folder, json.dumps(PROMPTS), folder / "theirs.npy")
    return folder


@pytest.fixture(scope="module")
def mesh():
    return mesh_of(jax.devices()[:1])


def against_a_guess(logits):
    return np.log(np.exp(logits) / np.exp(logits).mean())[:-1]


@pytest.mark.parametrize("padding", [0, 9])
def test_logits_agree(folder, mesh, padding):
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    t5, start = T5(folder, mesh, np.float32), [tokenizer.token_to_id("(")]
    for prompt, theirs in zip(PROMPTS, np.load(folder / "theirs.npy"), strict=True):
        ids = tokenizer.encode(prompt).ids
        ours = t5.logits(ids, len(ids) + padding, start, range(len(theirs)))
        np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=0)


def test_nats_are_those_of_the_letters_after_the_written_prompt(folder, mesh):
    expected = against_a_guess(np.load(folder / "theirs.npy")[0, LETTERS])
    assert np.ptp(expected) > 1
    ours = Reranker(str(folder), mesh).nats("which way?", OPTIONS)
    np.testing.assert_allclose(ours, expected, atol=0.05)


def test_long_texts_are_judged_by_their_start_and_a_question_draws_a_warning(folder, mesh, caplog):
    expected = against_a_guess(np.load(folder / "theirs.npy")[1, LETTERS][:3])
    options = ["a loom " * 20 + "reed " * 300, "weft?"]
    ours = Reranker(str(folder), mesh).nats("which way " * 48 + "warp " * 300, options)
    np.testing.assert_allclose(ours, expected, atol=0.05)
    assert "first 96 pieces" in caplog.text
