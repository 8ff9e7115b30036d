"""The tools as a user chains them, with memory, recurrence and dropout on."""

import json

import numpy as np
import pytest

from longloom.common.training.task import Task
from longloom.htrans.load import load
from longloom.htrans.presets import preset
from longloom.htrans.train import train
from tests.support.texts import prose, write_documents

TEXTS = [prose(words, seed=words) for words in (900, 400, 300, 150, 100)]
SETTINGS = {
    "model.layers": 1,
    "model.memory_layers": (0,),
    "model.recurrent_layers": (0,),
    "model.memory_size": 256,
    "model.dropout": 0.1,
    "model.attention_dropout": 0.1,
    "schedule.factors": "constant",
}
TINY = ["--preset=tiny", *(f"--gin_param={name}={value!r}" for name, value in SETTINGS.items())]


def logged(run, split="train"):
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [row for row in rows if row["split"] == split]


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return write_documents(tmp_path_factory.mktemp("text"), TEXTS)


@pytest.fixture(scope="module")
def run(tmp_path_factory, text):
    config = preset("tiny", SETTINGS | {"training.eval_every": 20})
    return train(config, data=text, workdir=tmp_path_factory.mktemp("run")).workdir


def test_ten_steps_and_ten_more_equal_twenty_whatever_is_evaluated_between(
    tool, run, text, tmp_path
):
    flags = [*TINY, "--train", text, "--workdir", tmp_path, "--eval_every=7"]
    assert "Sample" in tool("htrans.train", *flags, "--steps=10").out
    assert "Resuming from step 10" in tool("htrans.train", *flags, "--load_dir", run).err
    assert [row["loss"] for row in logged(tmp_path)] == [row["loss"] for row in logged(run)]
    resumed, whole = (load(folder, checkpoint="last").parameters for folder in (tmp_path, run))
    np.testing.assert_equal(resumed, whole)


def test_the_closing_score_and_sample_are_those_of_the_best_checkpoint(
    tool, text, tmp_path, monkeypatch
):
    monkeypatch.setattr(Task, "error", lambda _, dev: -dev["loss"])
    flags = "--train", text, "--workdir", tmp_path, "--steps=6", "--eval_every=3"
    out = tool("htrans.train", *TINY, *flags).out
    best, last = (f"{row['bits_per_byte']:.3f}" for row in logged(tmp_path, "dev"))
    assert best != last and f"bits per byte at step 3, the best: {best}\n" in out
    sample = json.loads((tmp_path / "samples.jsonl").read_text().splitlines()[-1])
    assert sample["step"] == load(tmp_path).step == 3


def test_summaries(run):
    first, last = logged(run)[0], logged(run)[-1]
    assert first["tokens"] == first["bytes"] == 4 * 128
    assert first["bits_per_byte"] == pytest.approx(np.log2(258), abs=0.01)
    assert last["epoch"] > first["epoch"] == 0
    assert 0.2 < logged(run, "dev")[-1]["accuracy"] < 1
    events = b"".join(path.read_bytes() for path in run.glob("tensorboard/*"))
    assert all(name in events for name in (b"dev/input", b"dev/gen_text", b"deviation/embedding"))


def test_evaluate_scores_every_token_alike_in_any_batch(tool, run, text, tmp_path):
    def evaluate(source, *flags):
        return json.loads(tool("htrans.evaluate", "--workdir", run, "--data", source, *flags).out)

    together, losses = evaluate(text, "--batch_size=3"), []
    for file in sorted(text.iterdir()):
        evaluate(file, "--per_token", tmp_path / "losses.npy")
        losses += np.load(tmp_path / "losses.npy").tolist()
    assert together["tokens"] == together["bytes"] == len(losses) == len("".join(TEXTS).encode())
    assert together["loss"] == pytest.approx(np.mean(losses), rel=1e-5)

    evaluate(text / "0000.txt", "--per_token", tmp_path / "losses.npy", "--memory_size=1024")
    changed = np.abs(np.load(tmp_path / "losses.npy") - losses[: len(TEXTS[0].encode())]) > 1e-5
    assert not changed[:384].any()  # Until then the trained size has forgotten nothing.
    assert changed[384:].any()


def test_generate_takes_a_whole_file_as_its_prompt(tool, run, text):
    flags = ("--workdir", run, "--prompt_file", text / "0000.txt", "--max_tokens=9", "--jsonl")
    record = json.loads(tool("htrans.generate", *flags, "--temperature=0").out)
    assert (record["prompt"], len(record["text"]) > 0) == (TEXTS[0], True)


def test_a_meliad_command_trains_and_samples(tool, tmp_path):
    files = ["base_htrans.gin", "size/tiny_test.gin"]
    bindings = ["NUM_LAYERS=1", "TransformerTaskConfig.dataset_name='synthetic_short'"]
    flags = [*(f"--gin_file={f}" for f in files), *(f"--gin_param={b}" for b in bindings)]
    assert "Sample" in tool("htrans.train", *flags, "--num_steps=4", "--workdir", tmp_path).out
    assert sum(row["tokens"] for row in logged(tmp_path)) == 44 + 54 + 38 + 39 - 4
    tool("htrans.generate", "--workdir", tmp_path, "--prompt=").refused("needs a prompt")
    tool("htrans.train", *flags, "--tokenizer=bytes").refused(258, 256)


def test_mistakes_end_with_status_2_and_their_cause(tool, run, text, tmp_path):
    evaluating = ("htrans.evaluate", "--workdir", run, "--data", text)
    tool(*evaluating, "--per_token", tmp_path / "x.npy").refused("one document", 5)
    tool(*evaluating, "--memory_size=100").refused("memory_size=100", "multiple")
    flags = [*TINY, "--train", text, "--workdir", tmp_path / "new"]
    tool("htrans.train", *flags, "--load_dir", tmp_path).refused("no checkpoint")
    tool("htrans.train", *flags, "--load_dir", run, "--optimizer=sgd").refused("optimizer")
