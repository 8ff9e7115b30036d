"""What runs store of a treebank. Release 7165be8 wrote the run in data/, and gave these values."""

import hashlib
import json
import shutil
import tracemalloc
from pathlib import Path

import pytest

from longloom.common.hardware import Hardware
from longloom.tagger.conllu import read_sentences
from longloom.tagger.load import load
from longloom.tagger.presets import preset
from longloom.tagger.task import TaggingTask
from longloom.tagger.treebank import Treebank
from tests.support import treebanks

RELEASE = Path(__file__).with_name("data") / "7165be8"
RUN = Path("runs/tagger-10a74416")
FLAGS = ["--train=curly.conllu", "--preset=tiny", "--mesh=data=1", "--batch_size=2"]
FLAGS += ["--eval_every=20", "--gin_param=model.width=8"]
FLAGS += ["--gin_param=model.embedding=4", "--gin_param=model.filters=4"]


@pytest.fixture(autouse=True)
def beside_the_run(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "release"))


def are_twins(run, first, second):
    confidence = load(run).predict([[first], [second]]).confidence["upos"]
    return confidence[0] == pytest.approx(confidence[1], abs=1e-6)


def test_an_older_run_on_curly_quotes_resumes_with_its_ids(tool):
    result = tool("tagger.train", *FLAGS, "--steps=21")
    assert "Resuming from step 20" in result.err
    lines = (RUN / "metrics.jsonl").read_text().splitlines()
    losses = [json.loads(line)["loss"] for line in lines[-2:]]
    assert losses == pytest.approx([4.220932, 4.586723], abs=1e-4)


def test_an_older_run_keeps_the_marks_that_it_learned_and_so_does_one_made_from_it(tool):
    scores = json.loads(tool("tagger.evaluate", "--workdir", RUN, "--data=curly.conllu").out)
    assert (scores["upos"], scores["ufeats"]) == pytest.approx((38.095238, 73.015873))
    assert tool("tagger.train", *FLAGS, "--steps=1", "--init_from", RUN, "--workdir=next").out
    for run in (RUN, "next"):
        assert not are_twins(run, "“", '"')
        assert are_twins(run, "„", '"')


def test_a_new_run_on_curly_quotes_learns_them_as_plain(tool):
    for steps in (2, 3):
        assert tool("tagger.train", *FLAGS, f"--steps={steps}", "--workdir=new").out
    assert are_twins("new", "“", '"')
    assert are_twins("new", "\u2019n", "'n")
    assert not are_twins("new", "\u2019n", '"')
    assert are_twins("new", "\ufb01n", "fin")


def test_the_fingerprint_is_that_of_the_whole_json():
    sentences = [[('"\\é😀', "X", "\u2019", "_")], *treebanks.sentences(2500)]
    Path("a.conllu").write_text(treebanks.conllu(sentences))
    forms = [[word[0] for word in words] for words in sentences]
    analyses = [word[1:] for words in sentences for word in words]
    expected = hashlib.sha256(json.dumps([forms, analyses]).encode()).hexdigest()[:12]
    assert Treebank.of(read_sentences("a.conllu")).fingerprint() == expected


def test_training_holds_less_than_three_bytes_for_each_byte_of_the_treebank(monkeypatch):
    monkeypatch.setattr("longloom.common.base.text.BLOCK_BYTES", 1 << 14)
    data = Path("a.conllu")
    data.write_text(treebanks.conllu(treebanks.sentences(100)) * 150)
    others = {"dev": None, "init_from": None, "encoding": "utf-8", "hardware": Hardware()}
    TaggingTask(preset("tiny"), data="curly.conllu", **others)  # What is imported late is not data.
    tracemalloc.start()
    TaggingTask(preset("tiny"), data=data, **others)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3 * data.stat().st_size
