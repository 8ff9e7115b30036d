"""GPTSAN's command line, and files that TensorFlow reads or writes."""

import json

import numpy as np
import pytest
import tensorflow as tf

from longloom.datasets.gptsan.layout import Layout
from longloom.datasets.records import open_records, write_records
from longloom.spout_lm import spout
from longloom.spout_lm.config import ModelConfig
from longloom.spout_lm.load import load
from tests.spout_lm.small import last_weights, logged, logits_of, write_classes
from tests.support.swe import small_swe

T, D, H, E, S, V = 16, 8, 2, 3, 4, 291
SIZES = {"num_contexts": T, "num_switch_layers": 1, "num_ext_layers": 1, "num_hidden": D}
SIZES |= {"num_header": H, "num_experts": E, "num_pallarelizm": 8, "num_spout": S}
SHAPES = {
    "wte": (V, D),
    "wpe": (T, D),
    "ete": (T, D),
    "wob": V,
    "dense/kernel": (D, D),
    "dense_1/bias": D,
}
SHAPES |= {"moe0/switch_gating/kernel": (D, E), "moe0/softmlp/kernel": (D, D)}
SHAPES |= {"moe0/wi/kernel": (E, D, 8 * D), "moe0/wo/kernel": (E, 8 * D, D)}
SHAPES |= {"mlp1/p1/kernel": (D, 4 * D), "mlp1/p1/bias": 4 * D}
SHAPES |= {"mlp1/p2/kernel": (4 * D, D), "mlp1/p2/bias": D}
for i in "01":
    SHAPES |= {f"att{i}/qkv/kernel": (D, 3, H, D // H), f"att{i}/o/kernel": (H, D // H, D)}
    SHAPES |= {f"{norm}{i}/{part}": D for norm in ("an", "ln") for part in "gb"}
SHAPES = {f"model/{name}": shape for name, shape in SHAPES.items()}
SHAPES |= {f"pasts/mlp{k}/kernel": (S, S) for k in range(8)} | {"pasts/out/kernel": (S, 4 * D)}


def write_checkpoint(folder):
    draws = np.random.default_rng(0)
    weights = {name: np.float32(draws.normal(0, 0.5, shape)) for name, shape in SHAPES.items()}
    saved = weights | {"model/wte/adam_m": weights["model/wte"], "global_step": 7}
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        saver = tf.compat.v1.train.Saver({name: tf.Variable(x) for name, x in saved.items()})
        session.run(tf.compat.v1.global_variables_initializer())
        saver.save(session, str(folder / "model.ckpt"), global_step=7)
    record = {"model_params": SIZES | {"num_vocabulary": V, "train_mode": "lm"}}
    (folder / "parameters.json").write_text(json.dumps(record))
    return weights


def plain_logits(weights, ids, num_input, vector):
    """The released model in NumPy, from the variables as TensorFlow has them."""
    w = {name.removeprefix("model/").removesuffix("/kernel"): x for name, x in weights.items()}

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * w[f"{name}/g"] + w[f"{name}/b"]

    def softmax(x):
        return np.exp(x - np.logaddexp.reduce(x, axis=-1, keepdims=True))

    def swish(x):
        return x / (1 + np.exp(-x))

    for k in range(8):
        vector = np.tanh(vector @ w[f"pasts/mlp{k}"])
    past, slot = (vector @ w["pasts/out"]).reshape(2, 2, H, 1, -1), np.arange(T + 1)
    places, seen = np.minimum(slot[1:], T - 1), (slot <= slot[1:, None]) | (slot < num_input)
    x = np.float64(w["wte"][ids] + w["wpe"][places])
    for i in range(2):
        x = x + i * w["ete"][places]
        q, *own = np.einsum("td,dnhe->nhte", x, w[f"att{i}/qkv"])
        k, v = np.concatenate([past[i], own], axis=2)
        mixed = softmax(np.where(seen, q @ k.mT / np.sqrt(D // H), -10_000)) @ v
        x = x + norm(np.einsum("hte,hed->td", mixed, w[f"att{i}/o"]), f"an{i}")
        if i == 0:
            probs = softmax(x @ w["moe0/switch_gating"])
            up, down = (w[f"moe0/{name}"][probs.argmax(1)] for name in ("wi", "wo"))
            change = probs.max(1, keepdims=True) * (np.maximum(x[:, None] @ up, 0) @ down)[:, 0]
            change += np.tanh(x @ w["moe0/softmlp"])
        else:
            change = swish(x @ w["mlp1/p1"] + w["mlp1/p1/bias"]) @ w["mlp1/p2"] + w["mlp1/p2/bias"]
        x = x + norm(change, f"ln{i}")
    return swish(x @ w["dense"] + w["dense_1/bias"]) @ w["wte"].T + w["wob"]


def write_their_records(path, options=None):
    rows = np.random.default_rng(0).integers(V - 7, size=(9, 2, T))
    with tf.io.TFRecordWriter(str(path), options) as writer:
        for i, (x, y) in enumerate(rows):
            lists = {"x": x, "y": np.where(x % 3, y, -1), "i": [2**40 + i], "num_input": [i]}
            feature = {k: tf.train.Feature(int64_list={"value": v}) for k, v in lists.items()}
            writer.write(tf.train.Example(features={"feature": feature}).SerializeToString())
    return rows


def test_a_checkpoint_imports(tool, tmp_path):
    weights, run = write_checkpoint(tmp_path), tmp_path / "run"
    assert tool("spout_lm.convert", "--source", tmp_path, "--workdir", run).status == 0
    model, ids, vector = load(run), np.arange(T), np.array([0.9, 0.1, 0.7, 0.4])
    ours = logits_of(model.abstract_model.bind(model.parameters), ids, 6, vector)
    np.testing.assert_allclose(ours, plain_logits(weights, ids, 6, vector), atol=1e-4)


@pytest.mark.parametrize("precision", ["--use_bfloat16", "--use_mixed_precision"])
def test_the_originals_command_fine_tunes_a_checkpoint(tool, tmp_path, monkeypatch, precision):
    monkeypatch.chdir(tmp_path)
    small_swe(tmp_path)
    weights = write_checkpoint(tmp_path / "model")
    write_their_records(tmp_path / "lm_0000.tfrecord")
    training = {"output_dir": "model", "batch_size": 4, "base_lr": 0.01, "num_warmup_steps": 2}
    training |= {"max_to_keep_save": 3, "checkpoint_per_hours": 1, "checkpoint_per_steps": 5}
    record = {"train_params": training, "model_params": SIZES}
    (tmp_path / "train_params.json").write_text("\ufeff" + json.dumps(record))
    (tmp_path / "frozen.json").write_text('["model/wpe"]')
    flags = "--vocabulary=swe.txt", "--spout_vector=uniform", "--ignore_parameters=frozen.json"
    done = tool("spout_lm.train", *flags, "--clip_gradients", precision, "--max_training_step=30")
    assert done.status == 0, done.err
    run = tmp_path / "model" / "longloom"
    assert logged(run, "learning_rate")[:4] == [0, 0.005, 0.01, 0.01]
    assert len(logged(run, "loss")) == 30
    assert np.mean(logged(run, "loss")[-5:]) < np.mean(logged(run, "loss")[:5]) - 1
    assert {"20", "25", "30"} <= {path.name for path in (run / "checkpoints").iterdir()}
    np.testing.assert_array_equal(last_weights(run)["positions"], weights["model/wpe"])
    if precision == "--use_mixed_precision":
        assert min(logged(run, "loss_scale")) > 0


def test_tensorflow_reads_our_records(tmp_path):
    write_records(
        write_classes(tmp_path / "text"), tmp_path / "out", layout=Layout(mode="hybrid", length=T)
    )
    ours, files = (
        open_records(tmp_path / "out", None, Layout(length=T)),
        tmp_path.glob("out/*.tfrecord"),
    )
    theirs = list(tf.data.TFRecordDataset(sorted(map(str, files))).as_numpy_iterator())
    assert len(theirs) == len(ours) > 100
    for number, data in enumerate(theirs):
        feature = tf.train.Example.FromString(data).features.feature
        found = {name: list(feature[name].int64_list.value) for name in feature}
        assert found == {k: np.ravel(v).tolist() for k, v in ours[number]._asdict().items()}


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_we_read_tensorflows_records(tmp_path, compression):
    rows = write_their_records(tmp_path / "a.tfrecord", compression)
    records = open_records(tmp_path / "a.tfrecord", None, Layout(length=T))
    for i in reversed(range(9)):
        x, y = rows[i]
        np.testing.assert_equal(tuple(records[i]), (x, np.where(x % 3, y, -1), 2**40 + i, i))


@pytest.mark.parametrize("number", [0, 5, 2**24 + 1, 2**40])
def test_the_stateless_spout_is_tensorflows(number):
    ours = spout.fixed_part(ModelConfig(spout="stateless_uniform", spout_size=10), number)
    np.testing.assert_array_equal(ours, tf.random.stateless_uniform([10], np.int64([number] * 2)))
