"""Converted Meliad checkpoints against the logits and losses that Meliad itself gave."""

import json
import re

import jax
import numpy as np
import pytest
from flax import serialization

from longloom.common.nn.rngs import RowRngs
from longloom.common.runs.run_folder import RunFolder
from longloom.htrans.load import load

CASES = (
    "xl_t5 xl_fourier xl_rotary no_norm nocache_absolute memory block_feedback "
    "recurrent_bias_skip recurrent_lstm_single recurrent_lstm_dual"
)


def gin_flags(case):
    files = re.findall(r"^#\s+(\S+\.gin)$", (case / "bindings.gin").read_text(), re.MULTILINE)
    return [f"--gin_file={file}" for file in [*files, case / "bindings.gin"]]


def convert(tool, case, run, *flags):
    return tool("htrans.convert", "--source", case, "--workdir", run, *gin_flags(case), *flags)


@pytest.mark.parametrize("name", CASES.split())
def test_logits_agree(tool, data, tmp_path, name):
    case = data / "htrans_reference" / name
    assert convert(tool, case, tmp_path).out == ""
    model, theirs = load(tmp_path), np.load(case / "expected.npz")
    network = model.abstract_model.bind(model.parameters)

    def one(context, inputs):
        return network(*inputs, context, RowRngs.fixed(2))[::-1]

    inputs = theirs["targets"], theirs["start_of_sequence"]
    network = jax.device_put(network)
    logits = jax.lax.scan(one, network.empty_context(2), inputs)[1]
    np.testing.assert_allclose(logits, theirs["logits"], atol=1e-4)


def test_evaluate_gives_meliads_loss_for_each_token(tool, data, tmp_path):
    case, run = data / "htrans_reference" / "memory", tmp_path / "run"
    convert(tool, case, run)
    theirs = np.load(case / "expected.npz")
    np.save(tmp_path / "ids.npy", theirs["targets"][:, 0].ravel())
    flags = ("--workdir", run, "--data", tmp_path / "ids.npy", "--per_token", tmp_path / "out.npy")

    result = tool("htrans.evaluate", *flags)

    expected = np.roll(theirs["token_losses"][:, 0].ravel(), 1)
    expected[::16] = np.nan
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=1e-4)
    assert json.loads(result.out)["loss"] == pytest.approx(np.nanmean(expected), abs=1e-4)
    assert "4 token(s) are not scored" in result.err
    tool("htrans.generate", "--workdir", run, "--prompt=a").refused("no tokenizer")


def test_load_dir_brings_meliads_optimizer_and_step(tool, data, tmp_path):
    case = data / "htrans_reference" / "xl_t5"
    np.save(tmp_path / "ids.npy", np.random.default_rng(0).integers(1, 40, 500))
    flags = ["--train", tmp_path / "ids.npy", "--load_dir", case, "--workdir", tmp_path / "run"]
    assert "step 3" in tool("htrans.train", *gin_flags(case), *flags).err  # Its budget is 3 steps.

    saved = serialization.msgpack_restore((case / "checkpoint_2").read_bytes())["optimizer"]
    theirs = saved["state"]["param_states"]["decoder"]["transformer1"]["relative_positions"]
    like = {f"optimizer.update.{slot}.layers.1.distance.weights": 0 for slot in ("0.v", "4.ema")}
    ours = RunFolder(tmp_path / "run").checkpoints.training_state(3, like).values()
    np.testing.assert_array_equal(list(ours), [theirs["rel_embedding"][slot].T for slot in "vm"])

    assert tool("htrans.train", *gin_flags(case), *flags, "--num_steps=5").out
    rows = map(json.loads, (tmp_path / "run" / "metrics.jsonl").read_text().splitlines())
    assert [row["step"] for row in rows if row["split"] == "train"] == [4, 5]


def test_parameters_that_do_not_fit_are_named(tool, data, tmp_path):
    case = data / "htrans_reference" / "xl_t5"
    convert(tool, case, tmp_path, "--gin_param=MLP_DIM=8").refused("ffn/hidden0/kernel", "shape")
    with_memory = "--gin_param=model.memory_layers=0"
    convert(tool, case, tmp_path, with_memory).refused("layers.0.memory_gate is missing")
    convert(tool, case, tmp_path, "--gin_param=NUM_LAYERS=1").refused("transformer1", "no place")
    tool("htrans.convert", "--source", tmp_path, "--workdir", tmp_path).refused("no checkpoint")
    flags = ("--source", case / "expected.npz", "--workdir", tmp_path)
    tool("htrans.convert", *flags).refused("not a Meliad checkpoint")
