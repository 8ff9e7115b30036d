"""Small BERT and XLM-R models against Transformers, and a tagger on top of one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from longloom.common.hardware import Hardware
from longloom.tagger.encoder import Encoder
from tests.support import treebanks
from tests.support.peers import run_peer

SENTENCES = [[form for form, *_ in words] for words in treebanks.sentences(9)]


@pytest.fixture(scope="module", params=["bert", "xlm-roberta"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    script = Path(__file__).with_name("transformers_reference.py")
    run_peer(script, folder, json.dumps(SENTENCES), folder / "theirs.npy", request.param)
    return folder


def test_word_vectors_agree(folder):
    encoder, theirs = Encoder(folder, Hardware().build_mesh(0)), np.load(folder / "theirs.npy")
    assert list(encoder.layers) == [2, 3]
    np.testing.assert_allclose(encoder.vectors(SENTENCES), theirs[2:4].mean(axis=0), atol=1e-4)


def test_a_bert_with_only_its_list_of_pieces_agrees(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "old")
    ids = json.loads((copy / "tokenizer.json").read_text())["model"]["vocab"]
    (copy / "vocab.txt").write_text("\n".join(sorted(ids, key=ids.get)) + "\n")
    (copy / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    (copy / "tokenizer.json").unlink()
    old, new = (Encoder(x, Hardware().build_mesh(0)) for x in (copy, folder))
    np.testing.assert_array_equal(old.vectors(SENTENCES), new.vectors(SENTENCES))


def test_every_word_of_a_sentence_beyond_the_positions_gets_a_vector(folder):
    encoder = Encoder(folder, Hardware().build_mesh(0))
    forms = [form for words in SENTENCES for form in words] + ["\u200b", "a" * 90]
    windows = encoder.pieces.windows([forms])
    owned = np.concatenate([window.owners[window.owners >= 0] for window in windows])
    assert np.bincount(owned).tolist() == [min(len(form), 32) for form in forms]
    assert max(len(window.ids) for window in windows) <= 64
    assert np.isfinite(encoder.vectors([forms])).all()


def test_vectors_are_computed_once_and_the_run_keeps_its_encoder(
    tool, folder, tmp_path, monkeypatch
):
    data, encoder = treebanks.write_treebank(tmp_path / "a.conllu"), tmp_path / "encoder"
    flags = "--train", data, "--preset=tiny", "--encoder", shutil.copytree(folder, encoder)
    flags += "--workdir", tmp_path / "run", "--gin_param=model.spelling=False"
    assert tool("tagger.train", *flags, "--steps=5").status == 0
    with monkeypatch.context() as patched:
        patched.delattr(Encoder, "vectors")
        assert tool("tagger.train", *flags, "--steps=300").status == 0
    shutil.rmtree(encoder)
    test = treebanks.write_treebank(tmp_path / "test.conllu", seed=1)
    found = json.loads(tool("tagger.evaluate", "--workdir", tmp_path / "run", "--data", test).out)
    assert found["unseen"]["xpos"] > 35  # Without the encoder, one of four endings is a guess.
