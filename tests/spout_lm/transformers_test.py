"""Imports and exports against Transformers 4.57.6 itself."""

from pathlib import Path

import numpy as np
import pytest

from longloom.spout_lm import pretrained
from longloom.spout_lm.convert import export_model, import_model
from longloom.spout_lm.load import load
from tests.spout_lm.small import logits_of, write_run
from tests.support.peers import run_peer


def check_agreement(action, folder, run, cases, then=lambda: None):
    script, output = Path(__file__).with_name("transformers_reference.py"), run.with_suffix(".npz")
    run_peer(script, action, folder, output)
    then()
    theirs, model = np.load(output), load(run)
    arguments = {"plain": (0, None), "prefix": (5, None), "spout": (0, theirs["vector"])}
    for case in cases:
        ours = logits_of(
            model.abstract_model.bind(model.parameters), theirs["ids"], *arguments[case]
        )
        np.testing.assert_allclose(ours, theirs[case], atol=1e-4)
    assert np.abs(theirs["plain"] - theirs["prefix"]).max() > 0.01


@pytest.mark.parametrize("form", ["safetensors", "bin"])
def test_an_import_agrees(tmp_path, form):
    folder, run = tmp_path / "theirs", tmp_path / "run"
    check_agreement(
        form, folder, run, ["plain", "prefix", "spout"], lambda: import_model(folder, run)
    )


@pytest.mark.parametrize(("spout", "cases"), [("none", ["plain", "prefix"]), ("onehot", ["spout"])])
def test_an_export_agrees(tmp_path, monkeypatch, spout, cases):
    if spout == "onehot":
        monkeypatch.setattr(pretrained, "_PART_BYTES", 40_000)
    export_model(run := write_run(tmp_path / "run", spout=spout), tmp_path / "export")
    check_agreement("load", tmp_path / "export", run, cases)
