"""Imported Hugging Face models against Transformers itself, over 12 chunks."""

import json
from pathlib import Path

import numpy as np
import pytest

from longloom.reformer.load import load
from tests.reformer.small import with_rotations
from tests.support.peers import run_peer

FIELDS = {
    "vocab_size": 260,
    "hidden_size": 16,
    "feed_forward_size": 24,
    "attn_layers": ["local", "lsh", "local", "lsh"],
    "num_attention_heads": 3,
    "attention_head_size": 8,
    "max_position_embeddings": 96,
    "axial_pos_shape": [8, 12],
    "axial_pos_embds_dim": [4, 12],
    "local_attn_chunk_length": 8,
    "lsh_attn_chunk_length": 8,
}


@pytest.mark.parametrize(
    ("storage", "fields"),
    [
        ("safetensors", {"num_buckets": [4, 6], "num_hashes": 1}),
        ("zip", {"num_buckets": 8, "num_hashes": 3, "hidden_act": "gelu"}),
        ("legacy", {"num_buckets": None, "num_hashes": 2, "axial_pos_embds": False}),
    ],
)
def test_buckets_and_logits_agree(tool, tmp_path, storage, fields):
    script = Path(__file__).with_name("transformers_reference.py")
    run_peer(script, tmp_path, storage, json.dumps(FIELDS | fields))
    theirs = np.load(tmp_path / "reference.npz")

    assert tool("reformer.convert", "--source", tmp_path, "--workdir", tmp_path / "run").status == 0

    def ours(**changes):
        model = load(tmp_path / "run", changes=changes)
        network = model.abstract_model.bind(model.parameters)
        return with_rotations(network, np.int32(theirs["ids"]), theirs["rotations"])

    logits, buckets = ours()
    np.testing.assert_array_equal(buckets, theirs["buckets"])
    np.testing.assert_allclose(logits, theirs["logits"], atol=1e-4)
    assert np.abs(ours(**{"model.lsh_mode": "strict"})[0] - theirs["logits"]).max() > 0.01
