"""Checkpoints in both directions against Trax itself, over 8 chunks."""

import random

import gin
import jax
import numpy as np
import pytest
import trax
from trax.layers.research import efficient_attention

from longloom.reformer.convert import export_model, import_model
from longloom.reformer.load import load
from longloom.reformer.presets import preset
from longloom.reformer.train import train
from tests.reformer.small import with_rotations
from tests.support.texts import prose, write_documents

IDS = np.random.default_rng(0).integers(2, 258, (2, 64), np.int32)
BINDINGS = """
ReformerLM.vocab_size = 258
ReformerLM.d_model = 16
ReformerLM.d_ff = 24
ReformerLM.d_attention_key = 8
ReformerLM.d_attention_value = 6
ReformerLM.n_layers = 4
ReformerLM.n_heads = 3
ReformerLM.max_len = 64
ReformerLM.attention_type = [@trax.layers.SelfAttention, @trax.layers.LSHSelfAttention]
LSHSelfAttention.chunk_len = 8
"""
AXIAL = """
ReformerLM.pos_type = 'axial'
ReformerLM.pos_axial_shape = (4, 16)
ReformerLM.pos_d_axial_embs = (4, 12)
ReformerLM.ff_activation = @trax.layers.Relu
trax.layers.SelfAttention.chunk_len = 8
trax.layers.SelfAttention.n_chunks_before = 1
LSHSelfAttention.n_buckets = [4, 6]
"""
DEFAULTS = "LSHSelfAttention.n_buckets = 8\nLSHSelfAttention.n_hashes = 3\n"


def trax_model(text, mode="eval"):
    random.seed(0)  # Each of Trax's layers draws its own seed from here.
    gin.clear_config()
    gin.parse_config(text)
    return trax.models.ReformerLM(mode=mode)


def assert_same(theirs, run, monkeypatch):
    """Makes Trax hash with known matrices, and compares its buckets and logits with ours."""
    model = load(run, changes={"model.lsh_mode": "trax"})
    network = model.abstract_model.bind(model.parameters)
    config = network.config
    shape = (config.key_size, config.lsh_rounds, sum(config.lsh_buckets) // 2)
    rotations = jax.random.normal(jax.random.key(5), shape)
    weights = theirs.weights
    theirs.init(trax.shapes.signature(IDS))
    monkeypatch.setattr(efficient_attention.fastmath.random, "normal", lambda *_: rotations)
    expected, state = jax.jit(theirs.pure_fn)(IDS, weights, theirs.state, jax.random.PRNGKey(0))
    expected_buckets = [
        x.reshape(2, config.heads, -1) for x in jax.tree.leaves(state) if x.dtype == np.int32
    ]

    logits, buckets = with_rotations(network, IDS, [rotations] * config.layers)

    np.testing.assert_array_equal(buckets, expected_buckets)
    np.testing.assert_allclose(logits, expected, atol=1e-4)


@pytest.mark.parametrize("more", [AXIAL, DEFAULTS], ids=["axial", "defaults"])
def test_a_saved_model_imports(tmp_path, monkeypatch, more):
    theirs, draws = trax_model(BINDINGS + more), np.random.default_rng(1)
    theirs.init(signature := trax.shapes.signature(IDS))
    theirs.weights = jax.tree.map(
        lambda w: w + 0.05 * np.float32(draws.normal(size=w.shape)), theirs.weights
    )
    theirs.save_to_file(str(tmp_path / "model.pkl.gz"), input_signature=signature)
    (tmp_path / "config.gin").write_text(BINDINGS + more)
    import_model(tmp_path, tmp_path / "run")
    assert_same(theirs, tmp_path / "run", monkeypatch)


def test_the_folder_of_traxs_training_loop_imports(tmp_path, monkeypatch):
    # Trax's loop over several devices needs a function that JAX has dropped.
    monkeypatch.setattr(trax.fastmath, "local_device_count", lambda: 1)
    batches = iter(lambda: (IDS, IDS, np.ones(IDS.shape, np.float32)), None)
    loss = trax.layers.WeightedCategoryCrossEntropy()
    task = trax.supervised.training.TrainTask(batches, loss, trax.optimizers.Adam(0.01))
    loop = trax.supervised.training.Loop(
        trax_model(BINDINGS + AXIAL, "train"),
        task,
        output_dir=str(tmp_path / "trax"),
        random_seed=0,
    )
    loop.run(1)
    loop._save_gin(None)  # A loop does so at its first evaluation.
    import_model(tmp_path / "trax", tmp_path / "run")
    assert load(tmp_path / "run").step == 1
    theirs = trax_model(BINDINGS + AXIAL)
    theirs.init_from_file(str(tmp_path / "trax" / "model.pkl.gz"), weights_only=True)
    assert_same(theirs, tmp_path / "run", monkeypatch)


@pytest.mark.parametrize("weights_only", [False, True])
def test_a_trained_run_exports(tmp_path, monkeypatch, weights_only):
    sizes = {"model.max_length": 64, "data.sequence_length": 64, "model.axial_shape": (4, 16)}
    config = preset(
        "tiny", sizes | {"model.lsh_chunk": 8, "model.local_chunk": 8, "model.lsh_rounds": 2}
    )
    train(config, data=write_documents(tmp_path / "text", [prose(999)]), workdir=tmp_path / "run")
    export_model(tmp_path / "run", tmp_path / "out")
    theirs = trax_model((tmp_path / "out" / "config.gin").read_text())
    if not weights_only:
        theirs.init(trax.shapes.signature(IDS[:1]))
    theirs.init_from_file(str(tmp_path / "out" / "model.pkl.gz"), weights_only=weights_only)
    assert_same(theirs, tmp_path / "run", monkeypatch)
