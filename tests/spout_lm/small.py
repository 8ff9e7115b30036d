"""Small models, rows and texts for tests."""

import dataclasses
import json

import jax
import numpy as np

from longloom.common.nn.parameters import parameters_of
from longloom.common.nn.rngs import RowRngs
from longloom.common.runs.checkpoints import Position
from longloom.common.runs.imported import write_imported
from longloom.common.runs.run_folder import RunFolder
from longloom.spout_lm.config import ModelConfig, SpoutConfig
from longloom.spout_lm.model import Inputs, abstract_model
from longloom.tokenize.load import load_tokenizer
from tests.support.texts import prose, write_documents
from tests.support.weights import with_random_weights

SMALL = ModelConfig(
    vocab_size=265,
    context=32,
    width=16,
    heads=2,
    switch_layers=1,
    ext_layers=1,
    experts=4,
    spout_size=6,
)


def build(**changes):
    return with_random_weights(abstract_model(dataclasses.replace(SMALL, **changes)))


def training_noise(rows, seed=0):
    return RowRngs(jax.random.key(seed), np.arange(rows), True)


@jax.jit
def _logits(network, inputs):
    return network.logits(network(inputs, RowRngs.fixed(1)).outputs[-1])[0]


def logits_of(network, ids, prefix=0, spout=None):
    ids, spout = np.array([ids]), None if spout is None else np.float32([spout])
    return np.asarray(_logits(network, Inputs(ids, ids >= 0, np.array([prefix]), spout)))


def write_run(folder, tokenizer=None, **changes):
    network = build(**changes)
    config, weights = SpoutConfig(model=network.config), parameters_of(network)
    write_imported(folder, "spout_lm", config, weights, Position(), tokenizer or load_tokenizer())
    return folder


def write_classes(folder):
    for seed, name in enumerate(["warp", "weft"]):
        write_documents(folder / name, [prose(300, seed)])
    return folder


def last_weights(run):
    checkpoints = RunFolder(run).checkpoints
    return checkpoints.parameters(checkpoints.find("last"))


def logged(run, name):
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [row[name] for row in rows if row["split"] == "train"]
