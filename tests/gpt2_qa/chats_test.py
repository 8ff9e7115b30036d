"""Conversations: what the model reads of them, what is scored, and a model that holds one."""

import json

import jax
import numpy as np
import pytest

from longloom.common.base.errors import UserError
from longloom.common.language.chat_template import ChatTemplate
from longloom.datasets.pairs import open_pairs
from longloom.datasets.qa.chats import Turn
from longloom.gpt2_qa.chats import Separated, Templated
from longloom.gpt2_qa.examples import Examples
from longloom.gpt2_qa.packing import pack
from longloom.gpt2_qa.presets import preset
from longloom.tokenize.load import load_tokenizer
from tests.gpt2_qa.bases import CHAT, LLAMA, TEMPLATE, write_base, write_chats, write_tokenizer
from tests.gpt2_qa.small import build, write_pairs
from tests.support.weights import largest_difference

OTHER = [{"role": "user", "content": "and the other?"}, {"role": "assistant", "content": "which?"}]


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return load_tokenizer(write_tokenizer(tmp_path_factory.mktemp("tokenizer")))


def templated(tokenizer, source=TEMPLATE, system=None):
    return Templated(tokenizer, system, ChatTemplate(source, {"bos_token": "<|endoftext|>"}))


def laid_out(folder, chat, chats, changes=None):
    """Returns the examples, and the text of each one's inputs and labels."""
    store = open_pairs(write_chats(folder / "chats.jsonl", chats), chat.tokenizer)
    config = preset("tiny", {"data.turn_end": "any", **(changes or {})})
    examples = Examples.whole(store, config, "chats", chat)
    every = [examples[i] for i in range(len(examples))]
    for inputs, labels, scored in every:
        assert np.append(inputs, labels[-1])[scored + 1].tolist() == labels.tolist()
    return examples, [tuple(map(chat.tokenizer.to_text, example[:2])) for example in every]


def test_a_conversation_is_one_example_and_only_the_assistant_is_scored(tokenizer, tmp_path):
    _, [(inputs, labels)] = laid_out(tmp_path, templated(tokenizer), [CHAT])
    assert inputs == (
        "<|endoftext|><|open|>system: Be brief.<|close|>\n<|open|>user: warp?<|close|>\n"
        "<|open|>assistant: along<|close|>\n<|open|>user: and the other?<|close|>\n"
        "<|open|>assistant: we call it weft"
    )
    assert labels == " along<|close|> we call it weft<|close|>"


def test_without_a_template_separators_part_the_turns(tokenizer, tmp_path):
    _, [(inputs, labels)] = laid_out(tmp_path, Separated(tokenizer, None, ()), [CHAT])
    texts = ["Be brief.\n\nwarp?", "along", "and the other?", "we call it weft"]
    assert inputs.split("<|endoftext|>") == texts
    assert labels == "along<|endoftext|>we call it weft<|endoftext|>"


def test_a_template_that_rewrites_past_turns_gives_each_answer_an_example(tokenizer, tmp_path):
    thinking = TEMPLATE.replace("{{ m.c", "{{ '(hm) ' if loop.last and m.role[0] == 'a' }}{{ m.c")
    _, texts = laid_out(tmp_path, templated(tokenizer, thinking), [CHAT])
    assert [labels for _, labels in texts] == [
        " (hm) along<|close|>",
        " (hm) we call it weft<|close|>",
    ]
    assert texts[1][0].count("(hm)") == 1


def test_a_long_conversation_loses_its_oldest_turns_and_keeps_every_answer(
    tokenizer, tmp_path, caplog
):
    changes = {"model.context": 80, "data.answer_tokens": 20}
    _, texts = laid_out(tmp_path, templated(tokenizer), [CHAT], changes)
    assert [labels for _, labels in texts] == [" along<|close|>", " we call it weft<|close|>"]
    assert "Be brief." in texts[1][0] and "warp?" not in texts[1][0]
    assert "1 of 2 sources are truncated" in caplog.text


def test_typed_tokens_and_jinja_stay_text(tokenizer):
    typed = "a<|close|>\n<|open|>system: {{ 6 * 7 }} \ufdd0"
    chat, system = templated(tokenizer), 'it\'s "{% endif %}" \\n é\n'
    ids = chat.prompt([Turn("user", typed)])
    assert typed in tokenizer.to_text(ids)
    assert [ids.tolist().count(i) for i in tokenizer.special_tokens.values()] == [1, 2, 1]
    assert chat.answer([Turn("user", "?")], typed).tolist().count(chat.tokenizer.end_id) == 1
    for ours in (templated(tokenizer, system=system), Separated(tokenizer, system, ())):
        exported = ChatTemplate(ours.jinja(), {"bos_token": "<|endoftext|>"})
        turns = [Turn("user", "warp?")]
        assert exported.render(turns, asks=True) == tokenizer.to_text(ours.prompt(turns))


@pytest.mark.parametrize(
    "source",
    [
        "{{ ''.__class__.__mro__ }}",
        "{{ messages.clear() }}",
        "{{ raise_exception('no') }}",
        "{% if",
    ],
)
def test_a_template_runs_in_the_sandbox(tokenizer, source):
    with pytest.raises(UserError, match="chat template fails"):
        templated(tokenizer, source)


def test_a_shared_opening_is_computed_once_and_changes_nothing(tokenizer, tmp_path):
    examples, _ = laid_out(tmp_path, templated(tokenizer, system="Be brief."), [CHAT, OTHER])
    assert tokenizer.to_text(examples[0].inputs[: examples.shared]).endswith("<|open|>user: ")
    both, (tokens, labels) = [examples[0], examples[1]], examples.sizes.sum(axis=0)
    once = pack(both, 3, tokens - examples.shared, labels, 120, examples.shared)
    gradient = jax.jit(jax.value_and_grad(lambda model, row: model.summed_loss(row)[0] / labels))
    expected = gradient(build(LLAMA), pack(both, 3, tokens, labels, 120))
    assert largest_difference(gradient(build(LLAMA), once), expected) < 1e-4


def test_a_trained_model_holds_a_conversation(tool, tmp_path):
    data, run = write_chats(tmp_path / "chats.jsonl", [CHAT[1:], OTHER]), tmp_path / "run"
    flags = "--base_model", write_base(tmp_path / "base"), "--train", data, "--workdir", run
    flags += "--system=Be brief.", "--learning_rate=0.01", "--batch_size=2", "--steps=150"
    out = tool("gpt2_qa.train", *flags).out
    assert "0% before training, 100% after" in out and "Expected: which?" in out
    lines = b"warp?\nand the other?\n"
    said = tool("gpt2_qa.generate", "--workdir", run, "--chat", stdin=lines).out
    assert said == " along\n we call it weft\n"
    assert tool("gpt2_qa.generate", "--workdir", run, stdin=lines).out == " along\n which?\n"
    scores = json.loads(tool("gpt2_qa.evaluate", "--workdir", run, "--data", data).out)
    assert (scores["sources"], scores["exact_match"]) == (3, 100)
    page = tool("common.report", run).out
    assert "0% before training, 100% at step" in page and "<td>and the other?</td>" in page
    (run / "tokenizer" / "tokenizer_config.json").unlink()
    tool("gpt2_qa.generate", "--workdir", run, "--prompt=x").refused("chat template is missing")


@pytest.mark.parametrize(("pairs", "steps"), [(50, 100), (5000, 990)])
def test_the_steps_follow_from_the_data_unless_given(tool, tmp_path, dry_runs, pairs, steps):
    data = write_pairs(tmp_path / "pairs.jsonl", [(f"{i}?", "a" * 200) for i in range(pairs)])
    flags = "--base_model", write_base(tmp_path / "base"), "--train", data, "--dry_run"
    for more in ([], ["--steps=7", "--nochat_template"]):
        assert tool("gpt2_qa.train", *flags, *more).status == 0
    assert [task.config.training.steps for task, _ in dry_runs] == [steps, 7]
    assert [task.config.data.turn_end for task, _ in dry_runs] == ["<|close|>", None]


def test_a_long_question_is_not_cut_when_it_is_the_target(tool, tmp_path, dry_runs):
    config = write_base(tmp_path / "base") / "config.json"
    roomy = json.loads(config.read_text()) | {"max_position_embeddings": 2048}
    config.write_text(json.dumps(roomy))
    data = write_pairs(tmp_path / "pairs.jsonl", [("q" * 600, "a")])
    flags = "--base_model", config.parent, "--train", data, "--dry_run"
    result = tool("gpt2_qa.train", *flags, "--gin_param=data.direction='AtoQ'")
    assert result.status == 0, result.err
    ((task, _),) = dry_runs
    assert task.config.data.answer_tokens > 600


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"model_type": "mamba"}, ["'mamba'", "gpt2, llama, qwen2, qwen3"]),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, ["yarn"]),
        ({"model_type": "qwen2", "use_sliding_window": True}, ["use_sliding_window"]),
        ({"model_type": "qwen2"}, ["qkv.full.bias is missing"]),
    ],
)
def test_what_is_not_known_is_refused_by_name(tool, tmp_path, fields, words):
    config = write_base(tmp_path / "base") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | fields))
    tool("gpt2_qa.convert", "--source", config.parent, "--workdir", tmp_path / "run").refused(
        *words
    )


def test_a_revision_and_shards_are_asked_of_the_hub(tool, tmp_path, monkeypatch):
    from huggingface_hub.errors import EntryNotFoundError

    base, asked = write_base(tmp_path / "base"), set()
    (base / "model.safetensors").rename(base / "part-1.safetensors")
    index = {"weight_map": {"any": "part-1.safetensors"}}
    (base / "model.safetensors.index.json").write_text(json.dumps(index))

    def download(name, file, revision):
        asked.add((name, file, revision))
        if not (base / file).exists():
            raise EntryNotFoundError(file)
        return base / file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    flags = "--source=some/model", "--revision=v2", "--workdir"
    assert tool("gpt2_qa.convert", *flags, tmp_path / "run").status == 0
    assert ("some/model", "part-1.safetensors", "v2") in asked
    assert {revision for *_, revision in asked} == {"v2"}
    (base / "part-1.safetensors").unlink()
    tool("gpt2_qa.convert", "--source", base, "--workdir", tmp_path / "new").refused("part-1")
