"""Every model, from its data to an export, under a path that looks like a pattern."""

import importlib
import itertools
import json
import os
import stat

import jax
import numpy as np
import pytest

from longloom.common.language.evaluation import evaluate
from tests.trainers.families import flags_of, logged, write_data

ODD = "Notes [old] *? 糸"
EXPORTING = ("reformer", "gpt2_qa", "spout_lm")


@pytest.fixture
def umask():
    before = os.umask(0o027)
    yield
    os.umask(before)


def test_all_tools_work_under_an_odd_path(family, tool, tmp_path, monkeypatch, umask):
    (tmp_path / ODD).mkdir()
    monkeypatch.chdir(tmp_path / ODD)
    data, run = write_data(family, tmp_path / ODD / "data [1]"), tmp_path / ODD / "run [*]"
    flags = *flags_of(family, data), "--workdir", run.name
    assert tool(f"{family}.train", *flags, "--steps=1").status == 0
    assert "Resuming from step 1" in tool(f"{family}.train", *flags, "--steps=2").err
    assert logged(run, "step") == [1, 2]
    assert (run / "checkpoints/2/parameters/manifest.ocdbt").exists()
    if family == "tagger":
        assert "\tcat\t" in tool("tagger.tag", "--workdir", run, stdin=b"a cat\n").out
        return
    prompt = "--prompt=what", "--max_tokens=3", "--jsonl"
    assert json.loads(tool(f"{family}.generate", "--workdir", run, *prompt).out)["prompt"] == "what"
    assert_scoring_agrees_with_decoding(
        importlib.import_module(f"longloom.{family}.load").load(run), tmp_path
    )
    if family in EXPORTING:
        assert tool(f"{family}.convert", "--workdir", run, "--export=out [1]").status == 0
        files = [path for path in run.with_name("out [1]").rglob("*") if path.is_file()]
        assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o640}
        assert tool(f"{family}.convert", "--source=out [1]", "--workdir=back [1]").status == 0


def assert_scoring_agrees_with_decoding(model, folder):
    """The shared `evaluate` works on every language model, and gives what `decode` gives."""
    (folder / "text.txt").write_text(text := "what is it?")
    ids = [*(model.opening or [0]), *model.text_tokenizer.encode(text)]
    network = model.network(jax.device_put(model.parameters))
    decode, cache, nats = jax.jit(network.decode), network.empty_cache(1, 32), []
    for previous, token in itertools.pairwise(ids):
        logits, cache = decode(np.array([previous], np.int32), cache)
        nats.append(-jax.nn.log_softmax(logits)[0, token])
    metrics = evaluate(model, folder / "text.txt", window=16)
    assert metrics["loss"] == pytest.approx(np.mean(nats[-len(text) :]), rel=1e-5)
