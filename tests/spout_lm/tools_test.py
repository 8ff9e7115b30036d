"""The tools, as a user chains them."""

import json

import numpy as np
import pytest

from longloom.spout_lm import pretrained
from longloom.spout_lm.load import load
from tests.spout_lm.small import logged, logits_of, write_classes, write_run


def run_logits(run, steered=True):
    model = load(run)
    network = model.abstract_model.bind(model.parameters)
    return logits_of(network, np.arange(32), 5, np.linspace(0, 1, 6) if steered else None)


def test_train_evaluate_generate_and_fill(tool, tmp_path):
    text, run = write_classes(tmp_path / "text"), tmp_path / "run"
    assert (
        "Sample" in tool("spout_lm.train", "--preset=tiny", "--train", text, "--workdir", run).out
    )
    assert logged(run, "loss")[-1] < logged(run, "loss")[0] - 1
    assert all(0.25 <= most <= 1 for most in logged(run, "expert_load_most"))
    assert max(logged(run, "dropped_share")) > 0

    metrics = json.loads(tool("spout_lm.evaluate", "--workdir", run, "--data", text).out)
    for name, found in metrics["classes"].items():
        size = len((text / name / "0000.txt").read_bytes().removesuffix(b"\n")) + 1
        assert found["tokens"] == found["bytes"] == size
    assert metrics["tokens"] == sum(metrics["classes"][name]["tokens"] for name in ("warp", "weft"))
    alone = "--workdir", run, "--data", text / "weft"
    tool("spout_lm.evaluate", *alone).refused("no classes", "--spout")
    weft = json.loads(tool("spout_lm.evaluate", *alone, "--spout=weft", "--batch_size=6").out)
    assert weft["loss"] == pytest.approx(metrics["classes"]["weft"]["loss"], abs=1e-5)

    flags = "--workdir", run, "--prompt=the", "--prefix=a loom", "--max_tokens=20"
    named, numbered = (tool("spout_lm.generate", *flags, f"--spout={s}").data for s in ("weft", 1))
    assert named == numbered
    assert named.startswith(b"the")
    tool("spout_lm.generate", *flags, "--spout=waft").refused("waft", "weft")
    tool("spout_lm.generate", *flags, "--max_tokens=64").refused("position table")
    lines = tool("spout_lm.fill", "--workdir", run, stdin=b"w[MASK]rp\nweft\n").out.splitlines()
    assert [len(json.loads(line)["output_tokens"]) for line in lines] == [4, 4]


def test_mistakes_name_the_cause(tool, tmp_path):
    flags = (
        "--preset=tiny",
        "--train",
        write_classes(tmp_path / "text"),
        "--workdir",
        tmp_path / "r",
    )
    tool("spout_lm.train", *flags, "--spout_vector=one_hot").refused("onehot")
    tool("spout_lm.train", *flags, "--use_bfloat16", "--use_mixed_precision").refused("conflict")
    (frozen := tmp_path / "frozen.json").write_text('["model/wtee"]')
    tool("spout_lm.train", *flags, "--ignore_parameters", frozen).refused(
        "model/wtee", "model/wte?"
    )
    (frozen := tmp_path / "params.json").write_text('{"model_params": {"num_head": 2}}')
    tool("spout_lm.train", *flags, "--parameter_file", frozen).refused("params.json", "num_header")
    tool("spout_lm.generate", "--workdir", tmp_path, "--prompt=a").refused("no checkpoint")
    tool("spout_lm.convert", "--source", tmp_path, "--workdir", tmp_path / "r").refused(
        "config.json"
    )


@pytest.mark.parametrize("ext_layers", [0, 1])
def test_an_extended_model_starts_with_the_same_outputs(tool, tmp_path, ext_layers):
    base = write_run(tmp_path / "base", spout="uniform", ext_layers=ext_layers)
    for name, flags in [("same", []), ("redrawn", ["--redraw"])]:
        flags = "--source", base, "--workdir", tmp_path / name, "--layers=2", *flags
        assert tool("spout_lm.extend", *flags).status == 0
    assert load(tmp_path / "same").config.model.ext_layers == ext_layers + 2
    np.testing.assert_allclose(run_logits(tmp_path / "same"), run_logits(base), atol=1e-5)
    assert not np.allclose(run_logits(tmp_path / "redrawn"), run_logits(base), atol=0.1)
    frozen = json.loads((tmp_path / "same" / "ignore-params.json").read_text())
    assert {"model/wte", "model/moe0/wi/kernel"} <= set(frozen)
    assert not {"pasts/out/kernel", "model/att2/qkv/kernel"} & set(frozen)


@pytest.mark.parametrize("spout", ["none", "onehot"])
def test_an_export_imports_again_in_parts(tool, tmp_path, monkeypatch, spout):
    monkeypatch.setattr(pretrained, "_PART_BYTES", 40_000)
    run, export, back = write_run(tmp_path / "run", spout=spout), tmp_path / "hf", tmp_path / "back"
    assert tool("spout_lm.convert", "--workdir", run, "--export", export).status == 0
    assert tool("spout_lm.convert", "--source", export, "--workdir", back).status == 0
    assert (back / "checkpoints" / "0" / "parameters-1").exists()
    steered = spout != "none"
    np.testing.assert_allclose(run_logits(back, steered), run_logits(run, steered), atol=1e-5)
    (export / "model-00002.safetensors").unlink()
    tool("spout_lm.convert", "--source", export, "--workdir", tmp_path / "x").refused("is missing")
    assert not (tmp_path / "x").exists()
