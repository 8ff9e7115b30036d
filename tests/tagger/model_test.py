"""Packing, the two kinds of context, the choice of tags, and the scores."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st

from longloom.common.base.shard import WHOLE, Shard
from longloom.common.nn.rngs import RowRngs
from longloom.tagger import conllu, lstm
from longloom.tagger.lexicon import UNKNOWN
from longloom.tagger.model import abstract_model
from longloom.tagger.packing import Packer
from longloom.tagger.prediction import choose
from longloom.tagger.presets import preset
from longloom.tagger.scores.comparison import Annotated, Comparison
from longloom.tagger.scores.scorer import Scorer
from longloom.tagger.tag_sets import TagSets
from longloom.tagger.treebank import Treebank
from longloom.tagger.vocabularies import Vocabularies
from longloom.tagger.words import Words
from tests.support import treebanks


def read(sentences):
    lines = treebanks.conllu(sentences).splitlines(keepends=True)
    return Treebank.of(next(conllu.parse([lines], "text")))


TREEBANK = read(treebanks.sentences(12))
FORMS = list(TREEBANK.sentences())


@given(st.lists(st.integers(1, 70), min_size=1, max_size=60), st.booleans())
def test_an_epoch_has_every_word_once_and_every_sentence_whole(lengths, packed):
    packer = Packer(lengths)
    reader, count = packer.shuffled(8, 4, packed, seed=0)
    for layouts in ([reader(count + i, WHOLE) for i in range(count)], list(packer.once(8, 4, 2))):
        items = np.concatenate([x.items[x.items >= 0] for x in layouts])
        assert sorted(items) == list(range(sum(lengths)))
        for at in layouts:
            assert (np.diff(at.items)[at.positions[:, 1:] > 0] == 1).all()
    np.testing.assert_array_equal(reader(0, Shard(1, 2, 2)).items, reader(0, WHOLE).items[2:])


def test_batches_have_little_padding_and_epochs_differ():
    lengths = np.random.default_rng(0).geometric(1 / 16, 5000).tolist()
    for narrowest, packed, most in ((64, True, 0.02), (8, False, 0.4)):
        reader, count = Packer(lengths).shuffled(narrowest, 16, packed, seed=0)
        assert sum(lengths) / sum(reader(i, WHOLE).items.size for i in range(count)) > 1 - most
        assert reader(0, WHOLE).items.tolist() != reader(count, WHOLE).items.tolist()


@pytest.mark.parametrize("reverse", [False, True])
def test_the_lstm_and_its_gradient_agree_with_flax(reverse):
    gates, kernel = (jax.random.normal(jax.random.key(1), s) for s in ((7, 1, 12), (3, 12)))
    continues = ~jnp.isin(jnp.arange(7), jnp.array([3, 6] if reverse else [0, 4]))[:, None, None]

    def by_flax(gates, kernel):
        cell = nnx.OptimizedLSTMCell(12, 3, rngs=nnx.Rngs(0))
        order = np.arange(12).reshape(4, 3)[[0, 1, 3, 2]].ravel()
        cell.dense_i.kernel[...], cell.dense_h.kernel[...] = jnp.eye(12)[:, order], kernel[:, order]
        cell.dense_h.bias[...] = jnp.repeat(jnp.array([0.0, 1, 0, 0]), 3)
        states = {}
        for sentence in ([0, 1, 2, 3], [4, 5, 6]):
            carry = jnp.zeros((1, 3)), jnp.zeros((1, 3))
            for i in sentence[:: -1 if reverse else 1]:
                carry, states[i] = cell(carry, gates[i])
        return jnp.stack([states[i] for i in range(7)])

    results = [
        jax.vjp(run, gates, kernel)
        for run in (by_flax, lambda *x: lstm.lstm_scan(*x, continues, reverse))
    ]
    theirs, ours = ([states, *vjp(jnp.cos(states))] for states, vjp in results)
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)


@pytest.mark.parametrize("context", ["lstm", "transformer"])
def test_scores_depend_on_the_sentence_and_not_on_its_row(context):
    config = preset("tiny", {"model.context": context, "model.layers": 2, "model.ff_width": 8})
    vocabularies = Vocabularies.of(TREEBANK, config, "text")
    rng = np.random.default_rng(0)
    model = abstract_model(config.model, vocabularies)
    network = model.bind(
        {k: np.float32(0.2 * rng.normal(size=x.shape)) for k, x in model.shapes.items()}
    )
    words = Words.of(FORMS, vocabularies)

    def scored(row, width, change=lambda batch: batch):
        at = words.packer.lay_out([row], width)
        run = jax.jit(lambda network, batch: network(batch, RowRngs.fixed(1)).tags[0])
        return run(network, change(words.batch(at)))[at.sentences == 0]

    def joined(batch):
        return batch._replace(positions=np.arange(32)[None], sentences=np.zeros((1, 32), int))

    alone = scored([0], len(FORMS[0]))
    np.testing.assert_allclose(scored([1, 0, 2], 32), alone, atol=1e-5)
    assert not np.allclose(scored([1, 0, 2], 32, joined), alone, atol=1e-3)


def test_the_reference_preset_has_nlp_seqs_size_and_schedule():
    config = preset("reference")
    shapes = abstract_model(config.model, Vocabularies.of(TREEBANK, config, "text")).shapes
    body = sum(x.size for name, x in shapes.items() if name.startswith(("layers", "norm")))
    assert body == 6 * (4 * 512**2 + 2 * 512 * 2048 + 2048 + 5 * 512) + 1024
    rates = [config.schedule.rate(step, 0) for step in (4000, 8000, 75_000)]
    np.testing.assert_allclose(
        rates, [0.025 / 8000**0.5, 0.05 / 8000**0.5, 0.05 / 75_000**0.5], rtol=1e-3
    )


@pytest.mark.parametrize("rate", [0.0, 0.1])
def test_word_dropout_is_what_trains_the_unknown_word(rate):
    config = preset("tiny", {"model.word_dropout": rate})
    vocabularies = Vocabularies.of(TREEBANK, config, "text")
    model, words = abstract_model(config.model, vocabularies), Words.of(FORMS, vocabularies)
    batch = words.batch(next(words.packer.once(128, 1, 1)))
    rngs = RowRngs(jax.random.key(0), jnp.arange(1), True)
    grads = jax.grad(lambda p: model.bind(p).embedding(batch, rngs).sum())(model.initialize(0))
    assert grads["embedding.words"][UNKNOWN].any() == bool(rate)


def test_tags_are_chosen_together_and_a_missing_xpos_is_no_class():
    counts = collections.Counter([("N", "n", "A=b"), ("V", "v", "_"), ("X", "_", "_")])
    tags = TagSets(counts)
    assert tags.classes == {"upos": ["N", "V", "X"], "xpos": ["n", "v"], "feats": ["A=b", "_"]}
    probs = [[[0.5, 0.4, 0.1], [0.1, 0.1, 0.8]], [[0.1, 0.9], [0.8, 0.2]], [[0.5, 0.5]] * 2]
    chosen = choose([jnp.log(jnp.array(x)) for x in probs], tags.combinations)
    assert tags.names(np.asarray(chosen)) == {
        "upos": ["V", "X"],
        "xpos": ["v", "n"],
        "feats": ["_", "_"],
    }
    assert tags.shares()[tags.parts["A=b"]].tolist() == [1, 0, 0, 1, 0, 1, 0]


def test_scores_count_as_the_shared_task_does():
    feats = ["Case=Nom|Typo=Yes", "Number[psor]=Sing", "Case=Acc|Mood=Ind", "Case=Acc"]
    gold = read([[(form, "N", "_", own) for form, own in zip("abcd", feats, strict=True)]])
    predicted = {
        "upos": "NVNN",
        "xpos": "____",
        "feats": ["Case=Nom", "_", "Mood=Ind|Case=Acc", "_"],
    }
    columns = {name: list(values) for name, values in gold.columns().items()}
    scorer = Scorer(list(predicted), seen_forms="acd")
    scorer.add(Comparison.on_gold_words(Annotated("abcd", [4], columns), predicted))
    found = scorer.scores()
    expected = {"words": 4, "upos": 75, "xpos": None, "ufeats": 75, "alltags": 50}
    assert found.items() >= expected.items()
    assert not scorer.blanks()
    assert [found["unseen"][x] for x in ("words", "upos", "ufeats")] == [1, 0, 100]
    assert found["confusions"]["upos"] == [{"gold": "N", "predicted": "V", "count": 1}]
    by_tag = scorer.by_tag()
    assert by_tag["upos"]["N"] == {"count": 4, "precision": 100, "recall": 75, "f1": 600 / 7}
    assert by_tag["ufeats"]["Case=Acc"] == {
        "count": 2,
        "precision": 100,
        "recall": 50,
        "f1": 200 / 3,
    }
