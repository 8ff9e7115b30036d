"""The real encoders from the Hub against Transformers."""

import json
from pathlib import Path

import numpy as np
import pytest

from longloom.common.base.errors import UserError
from longloom.common.hardware import Hardware
from longloom.common.language.encoders import ENCODER_SIZE, find_encoder
from longloom.tagger.encoder import Encoder
from tests.support.peers import run_peer

SENTENCES = [["Audėjos", "išaudė", "10 000", "drobių", "."], ["Don't", "weave", "織物", "<p>"]]


@pytest.mark.parametrize(
    "name", ["google-bert/bert-base-multilingual-cased", "FacebookAI/xlm-roberta-base"]
)
def test_word_vectors_agree(name, tmp_path):
    try:
        folder = find_encoder(name)
    except UserError as error:
        pytest.skip(str(error))
    script = Path(__file__).with_name("transformers_reference.py")
    run_peer(script, folder, json.dumps(SENTENCES), tmp_path / "theirs.npy")
    encoder, theirs = (
        Encoder(folder, Hardware().build_mesh(ENCODER_SIZE)),
        np.load(tmp_path / "theirs.npy"),
    )
    np.testing.assert_allclose(encoder.vectors(SENTENCES), theirs[5:10].mean(axis=0), atol=1e-3)
    encoder.layers = range(12, 13)
    np.testing.assert_allclose(encoder.vectors(SENTENCES), theirs[12], atol=1e-3)
