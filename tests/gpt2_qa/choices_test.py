"""Stored answers: the encoder against Transformers, the ranking, and abstaining."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from longloom.gpt2_qa.choices import ENCODERS, RERANKER, Choices
from longloom.gpt2_qa.load import load
from longloom.gpt2_qa.presets import preset
from longloom.gpt2_qa.reranking import Reranker
from longloom.gpt2_qa.sentences import SentenceEncoder, unit
from longloom.gpt2_qa.train import train
from tests.gpt2_qa.small import write_pairs
from tests.support.peers import run_peer
from tests.support.servers import our_server

PAIRS = [("warp?", "along."), ("weft?", "across."), ("shed?", "the gap."), ("woof?", "across.")]
TEXTS = [*(text for pair in PAIRS for text in pair), "which way?", "a long way round. " * 13]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("choices")
    (folder / "encoder").mkdir()
    script = Path(__file__).with_name("sentences_reference.py")
    run_peer(script, folder / "encoder", json.dumps(TEXTS), folder / "theirs.npy")
    data = write_pairs(folder / "pairs.jsonl", PAIRS)
    train(preset("tiny", {"training.steps": 200}), data=data, workdir=folder / "run")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return load(folder / "run")


@pytest.fixture
def flags(folder):
    return "--choices", folder / "pairs.jsonl", "--encoder", folder / "encoder"


def test_mpnet_agrees_alone_and_in_batches(folder, model):
    encoder, theirs = (
        SentenceEncoder(str(folder / "encoder"), model.mesh),
        np.load(folder / "theirs.npy"),
    )
    np.testing.assert_allclose(encoder.vectors(TEXTS), theirs, atol=1e-5)
    np.testing.assert_allclose(encoder.vectors(TEXTS[-1:]), theirs[-1:], atol=1e-5)


def test_each_answer_is_ranked_once_by_its_nearest_pair_or_if_short_by_its_question(
    folder, model, tmp_path
):
    theirs, options = np.load(folder / "theirs.npy"), {"encoder": str(folder / "encoder")}
    long = TEXTS[-1].strip()
    pairs = write_pairs(tmp_path / "pairs.jsonl", [("warp?", long), *PAIRS[1:]])
    weft, shed, woof = theirs[2:8:2] @ theirs[8]
    warp = unit(theirs[0] + theirs[-1]) @ theirs[8]
    expected = sorted([(warp, long), (max(weft, woof), "across."), (shed, "the gap.")])[::-1]
    choices = Choices(model, pairs, threshold=-1, **options)
    choice = choices.choose("which way?")
    assert choice.ranking == [(text, pytest.approx(x, abs=1e-3)) for x, text in expected]
    assert choice.text == expected[0][1] and choices.choose(" ").text is None
    stricter = Choices(model, pairs, threshold=expected[0][0] + 0.002, **options)
    assert stricter.choose("which way?").text is None
    assert (stricter.choose(" Shed? ").text, stricter.choose("shed?").confidence) == ("the gap.", 1)


def test_a_detail_is_found_by_its_sentence_and_a_shared_one_is_not(
    folder, model, tmp_path, monkeypatch
):
    first, second, other, shared = (
        "The warp runs along the loom.",
        "経糸は千二百本あります。",
        "The weft runs across the loom.",
        "Do ask us if in doubt.",
    )
    long = f"Yes. {first} {second}{shared}"
    pairs = write_pairs(
        tmp_path / "pairs.jsonl", [("warp?", long), ("weft?", f"{other}\n{shared}")]
    )
    axes = {}  # Each text is at right angles to all others.
    monkeypatch.setattr(
        SentenceEncoder,
        "vectors",
        lambda _, texts: np.eye(16)[[axes.setdefault(text, len(axes)) for text in texts]],
    )
    choices = Choices(model, pairs, encoder=str(folder / "encoder"))
    for sentence in (first, second):
        assert choices.choose(sentence).ranking[0] == (long, pytest.approx(2 / 5**0.5, abs=1e-4))
    assert choices.choose(other).text.startswith(other)
    assert choices.choose(shared).confidence == choices.choose("Yes.").confidence == 0


def test_the_confidence_is_the_mean_over_the_encoders(tool, folder, model, flags, tmp_path):
    other = shutil.copytree(folder / "encoder", tmp_path / "other")
    (other / "1_Pooling").mkdir()
    (other / "1_Pooling" / "config.json").write_text('{"pooling_mode_cls_token": true}')

    def confidences(encoder):
        choices = Choices(model, folder / "pairs.jsonl", encoder=str(encoder))
        return dict(choices.choose("which way?").ranking)

    first, second = confidences(folder / "encoder"), confidences(other)
    asked = "--workdir", folder / "run", "--prompt=which way?", "--jsonl"
    both = json.loads(tool("gpt2_qa.generate", *asked, *flags, "--encoder", other).out)
    found = {ranked["text"]: ranked["confidence"] for ranked in both["ranking"]}
    for answer in ("along.", "the gap."):
        assert abs(first[answer] - second[answer]) > 2e-3
        assert found[answer] == pytest.approx((first[answer] + second[answer]) / 2, abs=2e-4)


@pytest.fixture
def reranker(monkeypatch):
    """Stands in for any. It adds 2 nats to `shed?`, takes 1 from the others, and keeps notes."""
    seen = SimpleNamespace(names=[], options=[])

    def nats(_, question, options):
        seen.options.append(options)
        return np.where(np.array(options) == "shed?", 2, -1)

    monkeypatch.setattr(Reranker, "__init__", lambda _, name, mesh: seen.names.append(name))
    monkeypatch.setattr(Reranker, "nats", nats)
    return seen


def test_the_reranker_moves_the_confidence_of_the_five_nearest(
    folder, model, tmp_path, monkeypatch, reranker
):
    cosines = {"warp?": 0.5, "weft?": 0.47, "woof?": 0.48, "shed?": 0.45, "which?": 1}
    cosines |= {"reed?": 0.3, "loom?": 0.2, "yarn?": 0.1}
    monkeypatch.setattr(
        SentenceEncoder,
        "vectors",
        lambda _, texts: np.array([[cosines[x], (1 - cosines[x] ** 2) ** 0.5] for x in texts]),
    )
    more = [("reed?", "a comb."), ("loom?", "a frame."), ("yarn?", "thread.")]
    pairs, encoder = write_pairs(tmp_path / "a.jsonl", [*more, *PAIRS]), str(folder / "encoder")
    assert Choices(model, pairs, encoder=encoder).choose("which?").text == "along."
    choices = Choices(model, pairs, encoder=encoder, reranker="any")
    assert choices.choose("warp?").ranking[0] == ("along.", 1)
    assert not reranker.options
    choice = choices.choose("which?")
    assert reranker.options == [["warp?", "woof?", "shed?", "reed?", "loom?"]]
    expected = {
        "the gap.": 0.55,
        "along.": 0.45,
        "across.": 0.43,
        "a comb.": 0.25,
        "a frame.": 0.15,
    }
    assert (choice.text, choice.ranking) == ("the gap.", list(expected.items()))
    doubtful = write_pairs(tmp_path / "b.jsonl", PAIRS[1:2])
    assert Choices(model, doubtful, encoder=encoder).choose("which?").text == "across."
    assert Choices(model, doubtful, encoder=encoder, reranker="any").choose("which?").text is None


def test_the_default_reranker_goes_with_the_default_encoders_alone(
    folder, model, monkeypatch, reranker
):
    monkeypatch.setattr("longloom.gpt2_qa.sentences.hub.is_hub_name", lambda _: False)
    monkeypatch.setattr("longloom.gpt2_qa.sentences.find_encoder", lambda _: folder / "encoder")
    Choices(model, folder / "pairs.jsonl", encoder="another")
    Choices(model, folder / "pairs.jsonl", reranker="none")
    assert not reranker.names
    Choices(model, folder / "pairs.jsonl", encoder=list(ENCODERS))
    assert reranker.names == [RERANKER]


def test_a_reranker_that_is_no_flan_t5_is_refused(tool, folder, flags):
    asked = "--workdir", folder / "run", "--prompt=which way?", *flags
    tool("gpt2_qa.generate", *asked, "--reranker", folder / "encoder").refused("Flan-T5")
    tool("gpt2_qa.generate", *asked, "--reranker", folder / "absent").refused("--reranker")


def test_the_tools_give_stored_answers_or_abstain(tool, folder, flags, tmp_path):
    flags = *flags, "--threshold=1"
    run, lines = ("--workdir", folder / "run"), b"weft?\nwhat else?\n"
    assert tool("gpt2_qa.generate", *run, *flags, stdin=lines).out == "across.\nI don't know.\n"
    data = write_pairs(tmp_path / "test.jsonl", [PAIRS[0], ("which way?", "along.")])
    scores = json.loads(tool("gpt2_qa.evaluate", *run, *flags, "--data", data).out)
    assert (scores["exact_match"], scores["abstained"]) == (50, 50)
    with our_server("gpt2_qa", folder / "run", *flags, "--fallback=Ask us.") as client:
        messages = [{"role": "user", "content": "shed?"}]
        (chosen,) = client.chat.completions.create(model="any", messages=messages).choices
        assert (chosen.message.content, chosen.confidence) == ("the gap.", 1)
        (chunk,) = client.completions.create(model="any", prompt="what else?", stream=True)
        assert (chunk.choices[0].text, chunk.choices[0].abstained) == ("Ask us.", True)


def test_a_flag_for_choices_is_refused_without_them(tool, folder):
    run = "--workdir", folder / "run"
    tool("gpt2_qa.generate", *run, "--threshold=0.9").refused("--choices", "--threshold")
    tool("gpt2_qa.serve", *run, "--port=0", "--fallback=No.").refused("--choices", "--fallback")
    tool("gpt2_qa.evaluate", *run, "--data=a.csv", "--encoder=a").refused("--choices", "--encoder")


def test_line_breaks_and_answers_that_are_not_stored_draw_a_warning(tool, folder, tmp_path):
    pairs = write_pairs(tmp_path / "pairs.jsonl", [("warp?", "along\nit."), PAIRS[1]])
    flags = "--workdir", folder / "run", "--choices", pairs, "--encoder", folder / "encoder"
    assert tool("gpt2_qa.generate", *flags, stdin=b"warp?\nwarp?\n").err.count("--jsonl") == 1
    assert "--jsonl" not in tool("gpt2_qa.generate", *flags, stdin=b"weft?\n").err
    assert "not among" not in tool("gpt2_qa.evaluate", *flags, "--data", pairs).err
    others = "--data", folder / "pairs.jsonl"
    assert "2 of 4 questions expect" in tool("gpt2_qa.evaluate", *flags, *others).err
