"""The command lines, text2text-japanese's among them, and TensorFlow's checkpoints."""

import json
import pickle
import re
import shlex

import numpy as np
import pytest

from longloom.common.nn.parameters import parameters_of
from longloom.gpt2_qa.load import load
from longloom.gpt2_qa.presets import preset
from longloom.gpt2_qa.train import train
from tests.gpt2_qa.small import all_logits, build, plain_logits, write_pairs
from tests.support.weights import largest_difference

PAIRS = [("warp?", "lengthwise"), ("weft?", "across"), ("weft?", "crosswise")]
HPARAMS = {"n_vocab": 258, "n_ctx": 64, "n_embd": 16, "n_head": 2, "n_layer": 2}
TENSORFLOW_NAMES = [
    ("^words", "wte"),
    ("^positions", "wpe"),
    (r"blocks\.", "h"),
    ("attention_norm", "ln_1"),
    ("ff_norm", "ln_2"),
    ("final_norm", "ln_f"),
    ("qkv.full", "attn/c_attn"),
    ("out.full", "attn/c_proj"),
    ("up.full", "mlp/c_fc"),
    ("down.full", "mlp/c_proj"),
    (".kernel", "/w"),
    (".scale", "/g"),
    (".bias", "/b"),
    (r"\.", "/"),
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    data = write_pairs(folder / "pairs.jsonl", PAIRS)
    return train(preset("tiny", {"training.steps": 200}), data=data, workdir=folder / "run").workdir


def write_checkpoint(folder, parameters, **hparams):
    import tensorflow.compat.v1 as tf

    folder.mkdir()
    (folder / "hparams.json").write_text(json.dumps(HPARAMS | hparams))
    with tf.Graph().as_default(), tf.Session() as session:
        for name, value in parameters.items():
            value = np.asarray(value)[None] if name.endswith("kernel") else np.asarray(value)
            for ours, theirs in TENSORFLOW_NAMES:
                name = re.sub(ours, theirs, name)
            tf.Variable(value, name=f"model/{name}")
        tf.Variable(0.0, name="model/wte/Adam_1")
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, str(folder / "model"), global_step=7)
    return folder


def test_answers_and_scores(tool, run):
    answers = tool("gpt2_qa.generate", "--workdir", run, stdin=b"warp?\nweft?\n").out.split("\n")
    assert answers[0] == "lengthwise" and answers[1] in ("across", "crosswise")
    flags = "--workdir", run, "--prompt=weft?", "--samples=16", "--top_k=2", "--jsonl"
    drawn = [json.loads(line)["text"] for line in tool("gpt2_qa.generate", *flags).out.splitlines()]
    assert {"across", "crosswise"} <= set(drawn)
    flags = "--workdir", run, "--data", run.parent / "pairs.jsonl", "--beams=2"
    metrics = json.loads(tool("gpt2_qa.evaluate", *flags).out)
    assert (metrics["pairs"], metrics["sources"], metrics["exact_match"]) == (3, 2, 100)
    entropy = 2 * np.log(2) / 28  # Two of the 28 tokens are a toss of a coin.
    assert entropy <= metrics["loss"] < 1.25 * entropy


def test_a_long_prompt_is_cut_with_a_notice(tool, run):
    result = tool("gpt2_qa.generate", "--workdir", run, "--prompt", "x" * 2000, "--max_tokens=2")
    assert "truncated to 863" in result.err and result.out


def test_an_export_imports_as_itself(tool, run, tmp_path):
    assert tool("gpt2_qa.convert", "--workdir", run, "--export", tmp_path / "hf").status == 0
    assert (
        tool("gpt2_qa.convert", "--source", tmp_path / "hf", "--workdir", tmp_path / "back").status
        == 0
    )
    ours, back = load(run), load(tmp_path / "back")
    assert largest_difference(ours.parameters, back.parameters) == 0
    assert (back.config.model, back.config.limits) == (ours.config.model, ours.config.limits)
    assert not back.config.data.plain


def test_a_tensorflow_checkpoint_imports_with_the_same_logits(tool, tmp_path):
    network, ids = build(), list(range(100, 130))
    source = write_checkpoint(tmp_path / "theirs", parameters_of(network), n_prediction=20)
    flags = "--source", source, "--workdir", tmp_path / "run"
    assert "no tokenizer" in tool("gpt2_qa.convert", *flags[:3], tmp_path / "bare").err
    tool("gpt2_qa.generate", "--workdir", tmp_path / "bare", "--prompt=x").refused("--tokenizer")
    assert tool("gpt2_qa.convert", *flags, "--tokenizer=bytes", "--train_type=AtoQ").status == 0
    model = load(tmp_path / "run")
    logits = all_logits(model.abstract_model.bind(model.parameters), ids)
    np.testing.assert_allclose(logits, plain_logits(network, ids), atol=1e-4)
    assert model.config.limits == (20, 44)
    (source / "hparams.json").write_text(json.dumps(HPARAMS | {"n_ctx": 32}))
    flags = "--source", source, "--workdir", tmp_path / "other", "--tokenizer=bytes"
    tool("gpt2_qa.convert", *flags).refused("model/wpe", "(64, 16)")


def test_the_originals_command(tool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    start = parameters_of(build())
    write_checkpoint(tmp_path / "gpt2ja-large", start)  # Its name says nothing about its size.
    (tmp_path / "pairs_0.pkl").write_bytes(pickle.dumps([([99, 100], [101])] * 2))
    flags = shlex.split(
        "--dataset pairs_*.pkl --base_model gpt2ja-large --run_name mine --batch_size 2 --gpu 0 "
        "--optim adagrad --learning_rate 1e-3 --warmup_steps 2 --max_train_steps 3 --save_every 2 "
        "--max_answer_len 10 --train_type AtoQ --tokenizer bytes"
    )
    result = tool("gpt2_qa.train", *flags)
    assert result.out and "preset is `original`" in result.err
    model = load("checkpoint/mine")
    assert (model.step, model.config.limits, model.config.optimizer.name) == (
        3,
        (10, 54),
        "adagrad",
    )
    assert 0 < largest_difference(model.parameters, start) < 3e-3
    tool("gpt2_qa.train", *flags, "--steps=4").refused("conflict")
    tool("gpt2_qa.train", "--dataset=pairs_*.pkl").refused("gpt2ja-medium")


def test_mistakes(tool, run, tmp_path):
    data = "--train", run.parent / "pairs.jsonl", "--workdir", tmp_path / "new"
    tool("gpt2_qa.train").refused("--train")
    tool("gpt2_qa.train", *data, "--lora_rank=2").refused("--base_model")
    tool("gpt2_qa.train", *data, "--train_type=QtoQ").refused("QtoA")
    tool("gpt2_qa.train", *data, "--base_model", tmp_path).refused("no model")
    tool("gpt2_qa.train", *data, "--base_model", run, "--gin_param=model.width=8").refused("width")
    tool("gpt2_qa.train", *data, "--base_model", run, "--tokenizer=bytes-gpt2").refused("tokenizer")
    flags = "--workdir", run, "--prompt=x"
    tool("gpt2_qa.generate", *flags, "--beams=2", "--temperature=1").refused("--beams")
    tool("gpt2_qa.generate", *flags, "--train_type=AtoQ").refused("trained QtoA")
    tool("gpt2_qa.generate", *flags, "--max_tokens=2000").refused("--max_tokens")
    assert not (tmp_path / "new").exists()
