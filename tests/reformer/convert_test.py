"""What `convert` can be held to without a peer: the round trip, and its refusals."""

import gzip
import json
import pickle

import numpy as np
import pytest

from longloom.common.runs.checkpoints import Position
from longloom.common.runs.imported import write_imported
from longloom.reformer.load import load
from longloom.reformer.model import abstract_model
from longloom.reformer.presets import preset
from longloom.tokenize.load import load_tokenizer
from tests.support.texts import prose, write_documents


def random_run(folder, config):
    draws, shapes = np.random.default_rng(0), abstract_model(config.model).shapes
    weights = {name: np.float32(draws.normal(size=s.shape)) for name, s in shapes.items()}
    write_imported(folder, "reformer", config, weights, Position(7), load_tokenizer("bytes-gpt2"))
    return weights


@pytest.mark.parametrize(
    "changes",
    [{"model.value_size": 8}, {"model.positions": "learned", "model.local_shared_qk": True}],
)
def test_export_and_import_give_the_same_model(tool, tmp_path, changes):
    weights = random_run(tmp_path / "a", config := preset("tiny", changes))
    assert (
        "strict"
        in tool("reformer.convert", "--workdir", tmp_path / "a", "--export", tmp_path / "t").err
    )
    tool("reformer.convert", "--source", tmp_path / "t", "--workdir", tmp_path / "b")
    model = load(tmp_path / "b")
    np.testing.assert_equal(model.parameters, weights)
    assert (model.step, model.tokenizer.fingerprint, model.trained_length) == (
        7,
        "bytes-gpt2",
        4096,
    )
    imported = model.abstract_model.bind(weights).config
    assert (imported.lsh_mode, imported.lsh_buckets) == ("trax", config.model.lsh_buckets)


def test_imported_weights_train_further_in_their_own_shape(tool, tmp_path):
    random_run(tmp_path / "a", preset("tiny", {"model.layers": 1, "model.attention": "local"}))
    flags = ("--train", write_documents(tmp_path / "text", [prose(500)]), "--dry_run")
    report = json.loads(tool("reformer.train", "--init_from", tmp_path / "a", *flags).out)
    assert report["config"]["model.attention"] == ["local"]
    tool("reformer.train", "--init_from", tmp_path / "a", "--tokenizer=bytes", *flags).refused(
        "bytes-gpt2"
    )
    flags = ("--preset=tiny", *flags[:2], "--workdir")
    tool("reformer.train", *flags, tmp_path / "a").refused("--init_from")
    tool("reformer.train", *flags, tmp_path / "b", "--init_from", tmp_path / "a").refused(
        "does not fit"
    )


def test_mistakes_are_refused(tool, tmp_path):
    def importing(*flags):
        return tool(
            "reformer.convert", "--source", tmp_path / "t", "--workdir", tmp_path / "b", *flags
        )

    random_run(tmp_path / "rotary", preset())
    tool("reformer.convert", "--workdir", tmp_path / "rotary", "--export", tmp_path / "t").refused(
        "rotary"
    )
    random_run(tmp_path / "ngrams", preset("tiny", {"model.ngrams": 2}))
    tool("reformer.convert", "--workdir", tmp_path / "ngrams", "--export", tmp_path / "t").refused(
        "ngrams"
    )
    importing().refused("does not exist")
    random_run(tmp_path / "a", preset("tiny"))
    tool("reformer.convert", "--workdir", tmp_path / "a", "--export", tmp_path / "t")
    importing("--gin_param=ReformerLM.n_layers=4").refused("n_layers")
    importing("--gin_param=ReformerLM.d_ff=7").refused("up.kernel has shape")
    importing("--gin_param=SelfAttention.n_chunks_before=0").refused("not supported")
    (tmp_path / "t" / "config.gin").unlink()
    importing().refused("config.gin")
    (tmp_path / "t" / "model.pkl.gz").write_bytes(gzip.compress(pickle.dumps(print)))
    importing().refused("would run builtins.print")
    assert not (tmp_path / "b").exists()
