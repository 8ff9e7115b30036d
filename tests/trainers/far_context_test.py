"""Far context gains, and the gain is no leak. Each check is also run on a model that leaks."""

import importlib
import json

import jax
import numpy as np
import pytest

from longloom.common.base.shard import WHOLE
from longloom.common.hardware import Hardware
from longloom.common.language.evaluation import evaluate as evaluate_in_windows
from longloom.common.language.tally import Tally
from longloom.common.nn.rngs import RowRngs
from longloom.common.training import sparse
from longloom.datasets.text import matches
from longloom.datasets.text.corpus import Corpus
from longloom.htrans import scoring
from longloom.htrans.evaluate import evaluate as evaluate_in_lanes
from tests.support.texts import write_documents
from tests.trainers.families import assert_close, weights

SHARED = {
    "model.matches": (2, 4, 8),
    "model.match_depth": 2,
    "model.unwrap": True,
    "model.ngrams": 2,
    "model.ngram_rows": 64,
    "optimizer.sparse_rate": 1.0,
    "schedule.learning_rate": 0.03,
    "training.steps": 100,
    "training.evaluations": 1,
}
OWN = {
    "reformer": {"model.lsh_shift": True, "model.stored_tokens": 4096},
    "htrans": {
        "model.memory_layers": (-1,),
        "model.memory_shift": True,
        "model.memory_threshold": 0.8,
        "data.sample_every": 0,
    },
}
LETTERS = "abcdefghijklmnop"


def letters(count, seed):
    return "".join(np.random.default_rng(seed).choice(list(LETTERS), count))


def wrapped(text):
    """Puts a space for each o, and a line break for each p."""
    return text.replace("o", " ").replace("p", "\n")


def tool_of(family, module):
    return importlib.import_module(f"longloom.{family}.{module}")


def config_of(family, **changes):
    return tool_of(family, "presets").preset("tiny", SHARED | OWN[family] | changes)


@pytest.fixture(scope="module", params=OWN)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def run(family, tmp_path_factory):
    """It is trained on passages that come again, beyond any window."""
    folder = tmp_path_factory.mktemp(family)
    data = write_documents(folder / "text", [2 * letters(300 + i, 100 + i) for i in range(100)])
    return (
        tool_of(family, "train").train(config_of(family), data=data, workdir=folder / "run").workdir
    )


@pytest.fixture
def model(family, run):
    return tool_of(family, "load").load(run)


@pytest.fixture
def losses(family, model, tmp_path_factory, monkeypatch):
    """Returns what `evaluate` gives each token of each text."""
    evaluate = evaluate_in_lanes if family == "htrans" else evaluate_in_windows
    add, found = Tally.add, []

    def record(self, document, positions, ids, nats):
        add(self, document, positions, ids, nats)
        found[document][positions] = nats

    def score(*texts, **options):
        found[:] = [np.full(len(text), np.nan) for text in texts]
        with monkeypatch.context() as patched:
            patched.setattr(Tally, "add", record)
            data = write_documents(tmp_path_factory.mktemp("texts"), texts)
            evaluate(model, data, batch_size=2, **options)
        return list(found)

    return score


@pytest.fixture
def fails_on_a_leak(monkeypatch):
    """Runs a check as things are, and again with matches that give the next token away."""

    def leaking(self, positions):
        own = self._spans.read(0, self._spans.size)[positions]
        return np.repeat(own[..., None], self.matching.size, axis=-1).astype(np.int32)

    def run_check(check):
        check()
        monkeypatch.setattr(matches.Matches, "at", leaking)
        with pytest.raises(AssertionError):
            check()

    return run_check


def decoded(model, text):
    """Returns the log-probabilities that decoding gives before each token, and the ids."""
    ids, network = model.tokenizer.encode(text), model.network(jax.device_put(model.parameters))

    def step(cache, previous):
        return network.decode(previous[None], cache)[::-1]

    previous = np.append(0, ids[:-1]).astype(np.int32)
    return np.asarray(jax.lax.scan(step, network.empty_cache(1, 512), previous)[1][:, 0]), ids


def test_a_passage_is_cheap_when_it_comes_again_and_only_with_far_context(losses):
    text = letters(200, 0) + letters(1000, 1) + letters(200, 0)
    assert losses(text)[0][-180:].mean() < 0.1 * np.log(16)
    assert losses(text, far_context=False)[0][-180:].mean() > 0.97 * np.log(16)


def test_even_draws_from_sixteen_letters_cost_four_bits(losses, fails_on_a_leak):
    def check():
        assert losses(letters(3000, 2))[0].mean() >= np.log(16)

    fails_on_a_leak(check)


def test_a_run_knows_its_tokenizers_line_break_and_space(model):
    wrapping = model.network(model.parameters).config.wrapping
    assert model.tokenizer.decode(wrapping) == b"\n "


def test_decoding_gives_what_scoring_gives_and_sums_to_one(model, losses, fails_on_a_leak):
    text = wrapped(3 * letters(80, 3))
    log_probs, ids = decoded(model, text)
    np.testing.assert_allclose(np.exp(log_probs).sum(axis=1), 1, atol=1e-5)
    own = -log_probs[np.arange(len(ids)), ids]
    fails_on_a_leak(lambda: np.testing.assert_allclose(losses(text)[0], own, atol=2e-4))


def test_no_token_moves_its_own_prediction_or_an_earlier_one(model, losses, fails_on_a_leak):
    text, t = 3 * letters(80, 4), 200
    texts = [text[:t] + letter + letters(39, 5 + i) for i, letter in enumerate(LETTERS)]
    np.testing.assert_array_equal(*(decoded(model, x)[0][: t + 1] for x in texts[:2]))

    def check():
        found = np.array(losses(*texts))
        assert np.ptp(found[:, :t], axis=0).max() < 1e-4
        assert 0.95 < np.exp(-found[:, t]).sum() <= 1 + 1e-5

    fails_on_a_leak(check)


def test_in_training_a_changed_token_moves_no_prediction(family, model, tmp_path, fails_on_a_leak):
    """A row is read from texts that differ in one token, and then given the same label there."""
    text, hardware = 3 * letters(40, 6), Hardware()
    open_task = getattr(tool_of(family, "family"), family.upper()).task
    options = {"init_from": None, "tokenizer": None, "encoding": "utf-8", "grow_vocabulary": True}
    config = config_of(family, **({"data.packing": "cropped"} if family == "reformer" else {}))
    network = model.abstract_model.bind(jax.device_put(model.parameters))
    rngs = RowRngs(jax.random.key(0), np.arange(4), training=True)

    @jax.jit
    def token_losses(batch):
        if family == "htrans":
            return scoring.token_losses(network, network.empty_context(4), batch, rngs)[0][0]
        return network.token_losses(batch.tokens, batch.real, network.draw(rngs), batch.candidates)[
            0
        ]

    def batch_of(letter):
        data = write_documents(tmp_path / letter, [text[:100] + letter + text[101:]])
        task = open_task(config, data=data, dev=data, hardware=hardware, **options)
        return task.phases[0].read(0, WHOLE)

    def check():
        first, second = batch_of("a"), batch_of("b")
        labels = "labels" if family == "htrans" else "tokens"
        (t,) = np.flatnonzero(getattr(first, labels)[0] != getattr(second, labels)[0])
        second = second._replace(**{labels: getattr(first, labels)})
        np.testing.assert_array_equal(token_losses(first)[: t + 1], token_losses(second)[: t + 1])

    fails_on_a_leak(check)


def test_nothing_crosses_from_one_document_to_the_next(losses, monkeypatch):
    text, begin = letters(500, 7), matches.Matches.__init__

    def check():
        assert np.ptp(losses(text, text, text), axis=0).max() < 1e-4

    def as_one_document(self, corpus, *arguments):
        begin(self, Corpus(corpus.dataset, np.array([0]), np.array([corpus.size])), *arguments)

    check()
    monkeypatch.setattr(matches.Matches, "__init__", as_one_document)
    with pytest.raises(AssertionError):
        check()


def test_context_is_read_but_not_scored(family, run, losses, tool, tmp_path):
    known, project = letters(1500, 8), tmp_path / "project"
    (project / "src").mkdir(parents=True)
    (project / "src" / "a.py").write_text(known + "\n")
    (project / "notes.md").write_text(known[:120] + "x" * 50)
    flags = "--workdir", run, "--context", project, "--include=*.py"
    drawing = f"--prompt={known[100:120]}", "--temperature=0", "--max_tokens=30", "--noecho"
    assert tool(f"{family}.generate", *flags, *drawing).out == known[120:150] + "\n"

    (tmp_path / "new.py").write_text(new := known[300:600])
    scoring = "--data", tmp_path / "new.py", "--per_document", tmp_path / "each", "--by_position"
    metrics = json.loads(tool(f"{family}.evaluate", *flags, *scoring).out)
    expected = losses(known + "\n" + new)[0][-300:]
    assert (metrics["tokens"], metrics["bytes"]) == (300, 300)
    assert metrics["loss"] == pytest.approx(expected.mean(), abs=1e-4)
    assert metrics["loss"] < 0.2 * np.log(16)
    assert metrics["by_position"] == [
        {"from": 0, "tokens": 256, "loss": pytest.approx(expected[:256].mean(), abs=1e-4)},
        {"from": 256, "tokens": 44, "loss": pytest.approx(expected[256:].mean(), abs=1e-4)},
    ]
    record = json.loads((tmp_path / "each").read_text())
    assert record.items() >= (metrics | {"document": 0, "opening": new[:60]}).items()


def test_sparse_tables_learn_alike_on_any_mesh_and_after_resuming(family, run, tmp_path):
    def trained(name, mesh, steps, **changes):
        fixed = {"training.steps": steps, "schedule.factors": "constant", "optimizer.name": "sgd"}
        fixed["optimizer.sparse_decay"] = 50.0
        config, hardware = config_of(family, **fixed | changes), Hardware(mesh=mesh)
        train = tool_of(family, "train").train
        train(config, data=run.parent / "text", workdir=tmp_path / name, hardware=hardware)
        return weights(tmp_path / name)

    whole = trained("whole", "data=1", 4)
    assert np.abs(whole["ngrams.table"]).max() > 0.01
    trained("parts", "fsdp=2", 2, **{"training.accumulate": 2})
    assert_close(trained("parts", "data=1", 4), whole, 1e-5)


@pytest.mark.parametrize("family", ["htrans"], indirect=True)
def test_tables_fade_by_the_share_of_an_epoch_unless_they_are_pretrained(family, run, tmp_path):
    def table(name, decay, **source):
        one_step = {"training.steps": 1, "schedule.factors": "constant"}
        one_step["model.zero_outputs"] = False  # Or the first step has no gradient for a table.
        config = config_of(family, **one_step, **{"optimizer.sparse_decay": decay})
        train = tool_of(family, "train").train
        train(config, data=text, dev=text, workdir=tmp_path / name, **source)
        return weights(tmp_path / name)["ngrams.table"]

    text = write_documents(tmp_path / "text", [letters(2047, i) for i in range(4)])
    plain, steps_in_an_epoch = table("plain", 0.0), 16

    assert np.abs(plain).max() > 0.01
    kept = np.exp(-20 * 0.03 * sparse._DECAY_EVERY / steps_in_an_epoch)
    np.testing.assert_allclose(table("faded", 20.0), plain * kept, rtol=0.01, atol=1e-6)
    before = weights(run, "best")["ngrams.table"]
    assert np.linalg.norm(table("tuned", 20.0, init_from=run)) > 0.95 * np.linalg.norm(before)


def test_rows_drop_from_the_second_epoch_alike_on_any_mesh_and_after_resuming(family, tmp_path):
    def table(name, rate, steps, mesh="data=1", accumulate=1):
        fixed = {"training.steps": steps, "schedule.factors": "constant", "optimizer.name": "sgd"}
        fixed |= {"optimizer.sparse_dropout": rate, "training.accumulate": accumulate}
        where = {"workdir": tmp_path / name, "hardware": Hardware(mesh=mesh)}
        tool_of(family, "train").train(config_of(family, **fixed), data=text, dev=text, **where)
        return weights(tmp_path / name)["ngrams.table"]

    config = config_of(family)
    length = config.model.segment if family == "htrans" else config.data.sequence_length
    rows = [letters(2 * length - 1, i) for i in range(config.training.batch_size)]
    text = write_documents(tmp_path / "text", rows)  # An epoch is two steps.

    first_epoch = table("plain", 0.0, 2)
    assert np.abs(first_epoch).max() > 0.001
    np.testing.assert_allclose(table("parts", 0.9, 2, "fsdp=2", 2), first_epoch, atol=1e-5)
    whole = table("whole", 0.9, 3)
    assert np.abs(whole - table("plain", 0.0, 3)).max() > 0.001
    np.testing.assert_allclose(table("parts", 0.9, 3, "fsdp=2", 2), whole, atol=1e-5)
