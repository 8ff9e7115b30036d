"""Training, tagging and evaluation from the command line."""

import gc
import json
import os
import pty
import shutil
import subprocess
import sys
import tracemalloc

import conllu as library
import pytest

from longloom.common.base.errors import UserError
from longloom.common.runs.run_folder import RunFolder
from longloom.tagger.evaluate import evaluate
from longloom.tagger.load import load
from longloom.tagger.presets import preset
from longloom.tagger.tag import tag
from longloom.tagger.train import train
from tests.support import treebanks

TEST = list(treebanks.sentences(60, seed=1))


def without_tags(sentences):
    return treebanks.conllu([[(form, *"___") for form, *_ in words] for words in sentences])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    config = preset("tiny", {"training.steps": 150})
    return train(
        config, data=treebanks.write_treebank(folder / "a.conllu"), workdir=folder / "run"
    ).workdir


def test_spelling_and_context_tag_unseen_words(tool, run, tmp_path):
    test = treebanks.write_treebank(tmp_path / "test.conllu", 60, seed=1)
    found = json.loads(tool("tagger.evaluate", "--workdir", run, "--data", test).out)
    assert found["words"] == sum(map(len, TEST))
    assert found["unseen"]["words"] > found["words"] / 2
    assert found["alltags"] == 100


def test_tagging_fills_the_columns_and_touches_nothing_else(tool, run):
    def odd(text):
        return "\ufeff" + text.replace("\n\n", "\n\n\n").replace("\n", "\r\n") + "# the end"

    tagged = tool("tagger.tag", "--workdir", run, stdin=odd(without_tags(TEST)).encode()).out
    assert tagged == odd(treebanks.conllu(TEST))
    assert tool("tagger.tag", "--workdir", run).out == ""
    tool("tagger.tag", "--workdir", run, stdin=b"# sent_id = 1\n1\tword\n").refused("line 2")


def test_plain_text_of_any_length_gets_tags_and_confidence(tool, run):
    words = [word for words in TEST for word in words][:300]
    text = " ".join(form for form, *_ in words) + "\n# _ <p>\n"
    tagged = tool("tagger.tag", "--workdir", run, "--confidence", stdin=text.encode()).out
    long, odd = library.parse(tagged)
    assert [(w["form"], w["upos"]) for w in long] == [word[:2] for word in words]
    assert all(0.5 < float(word["misc"]["UposConfidence"]) <= 1 for word in long)
    assert [word["form"] for word in odd] == ["#", "_", "<p>"]


def test_a_sentence_is_answered_while_the_input_is_still_open(run):
    command = [sys.executable, "-P", "-m", "longloom.tagger.tag", "--workdir", run]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        os.write(process.stdin.fileno(), b"bigot\n")
        assert [process.stdout.readline() for _ in range(3)][2].startswith(b"1\tbigot\t_\tVERB")


@pytest.mark.parametrize("enabled", [False, True])
def test_the_callers_garbage_collector_is_left_as_it_was(run, tmp_path, without_gc, enabled):
    tagger, path = load(run), tmp_path / "a.conllu"
    path.write_text(without_tags(TEST) + "no word\n")
    if enabled:
        gc.enable()
    with pytest.raises(UserError):
        list(tag(tagger, path))
    path.write_text(without_tags(TEST))
    assert {gc.isenabled() for _ in tag(tagger, path)} == {enabled}


def test_ten_times_the_text_takes_no_more_memory(run, tmp_path, monkeypatch):
    monkeypatch.setattr("longloom.common.base.text.BLOCK_BYTES", 1 << 14)
    tagger, peaks = load(run), []
    for times in (1, 8, 80):
        path = tmp_path / "a.conllu"
        path.write_text(without_tags(TEST) * times)
        tracemalloc.start()
        written = 0
        for part in tag(tagger, path):
            written += len(part)
            gc.collect()  # Else the peak depends on when Python collects.
        assert written == times * len(treebanks.conllu(TEST))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_evaluation_in_chunks_scores_alike_and_takes_no_more_memory(run, tmp_path, monkeypatch):
    tagger, path = load(run), tmp_path / "a.conllu"
    text = treebanks.conllu(TEST).replace("\tADV\t", "\tADJ\t")
    path.write_text(text)
    whole = evaluate(tagger, path)
    monkeypatch.setattr("longloom.common.base.text.BLOCK_BYTES", 1 << 14)
    monkeypatch.setattr("longloom.tagger.evaluate._WORDS_AT_A_TIME", 500)
    predict, peaks = tagger.predict, []

    def predict_without_garbage(sentences):
        gc.collect()  # Some kilobytes a chunk await the next full collection.
        return predict(sentences)

    monkeypatch.setattr(tagger, "predict", predict_without_garbage)
    for times in (8, 80):
        path.write_text(text * times)
        tracemalloc.start()
        found = evaluate(tagger, path)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert found["words"] == times * whole["words"]
        assert found["upos"] == pytest.approx(whole["upos"], abs=1e-9)
    adverbs = text.count("\tADJ\t")
    assert found["confusions"]["upos"] == [
        {"gold": "ADJ", "predicted": "ADV", "count": 80 * adverbs}
    ]
    assert peaks[1] < 1.2 * peaks[0]


def test_escape_codes_are_text_on_a_terminal_and_exact_in_a_pipe(tool, run):
    text = b"\x1b[2Jbigot \x1b]0;title\x07\n"
    assert b"\t\x1b[2Jbigot\t" in tool("tagger.tag", "--workdir", run, stdin=text).data
    reader, terminal = pty.openpty()
    command = [sys.executable, "-P", "-m", "longloom.tagger.tag", "--workdir", run]
    subprocess.run(command, input=text, stdout=terminal, check=True)
    shown = os.read(reader, 4096)
    os.close(terminal)
    os.close(reader)
    assert b"\t\\x1b[2Jbigot\t" in shown
    assert b"\x1b" not in shown
    assert b"\x07" not in shown


def test_init_from_keeps_the_shape_and_the_words_but_not_the_way_to_train(tool, run, tmp_path):
    source = shutil.copytree(run, tmp_path / "source")
    record = json.loads((source / "run.json").read_text())
    record["config"] |= {"model.dropout": 0.1, "data.most_forms": 50_000}
    (source / "run.json").write_text(json.dumps(record))
    data = treebanks.write_treebank(tmp_path / "b.conllu", 60, seed=2)
    flags = ["--train", data, "--init_from", source, "--steps=1", "--learning_rate=1e-9"]
    assert "upos 100.00" in tool("tagger.train", *flags, "--workdir", tmp_path / "next").out
    tiny, default = preset("tiny"), preset("default")
    config = load(tmp_path / "next").config
    assert config.model == tiny.model != default.model
    assert config.data.most_forms == 50_000
    assert config.training.batch_size == default.training.batch_size != tiny.training.batch_size
    words = [(folder / "vocabularies.json").read_text() for folder in (run, tmp_path / "next")]
    assert words[0] == words[1]
    wider = "--gin_param=model.width=64", "--workdir", tmp_path / "wider"
    tool("tagger.train", *flags, *wider).refused("model.width is 32", "not 64")


def test_nlp_seqs_flags_and_an_unannotated_column(tool, tmp_path):
    sentences = [[(form, upos, "_", feats) for form, upos, _, feats in words] for words in TEST]
    data = tmp_path / "a.conllu"
    data.write_text(treebanks.conllu(sentences))
    run = tmp_path / "run"
    flags = ["--train", data, "--dev", data, "--model_dir", run]
    flags += ["--experiment=xpos", "--batch_size=64", "--num_train_steps=2", "--eval_frequency=1"]
    flags += ["--learning_rate=0.07", "--weight_decay=0.3", "--max_length=4", "--random_seed=5"]
    flags += [f"--gin_param=model.{x}" for x in ("width=16", "layers=1", "ff_width=8")]
    result = tool("tagger.train", *flags)
    assert "upos" in result.out
    assert "XPOS is not annotated" in result.err
    config = RunFolder(run).describe()["config"]
    names = "model.context", "schedule.constant", "optimizer.weight_decay", "training.seed"
    assert [config[name] for name in names] == ["transformer", 0.07, 0.3, 5]
    found = json.loads(tool("tagger.evaluate", "--workdir", run, "--data", data).out)
    assert (found["xpos"], found["words"]) == (None, sum(map(len, TEST)))
    tagged = tool("tagger.tag", "--workdir", run, stdin=treebanks.conllu(TEST).encode()).out
    assert [w["xpos"] for s in library.parse(tagged) for w in s] == [w[2] for s in TEST for w in s]
    tool("tagger.train", *flags, "--steps=3").refused("--num_train_steps", "conflict")


def test_nothing_to_learn_is_refused_and_a_huge_tag_set_is_noted(tool, tmp_path):
    data = tmp_path / "a.conllu"
    data.write_text(without_tags(TEST))
    tool("tagger.train", "--train", data).refused("nothing to learn")
    data.write_text(treebanks.conllu([[(w[0], "X", w[0], "_") for w in words] for words in TEST]))
    assert (
        "large a tag set" in tool("tagger.train", "--train", data, "--preset=tiny", "--dry_run").err
    )
