"""A real chat model learns three made-up facts, and two servers give them back."""

import pytest

from tests.gpt2_qa.bases import write_chats
from tests.support.servers import llama_server, our_server

FACTS = {
    "Who keeps the lighthouse of Zorvath?": "A grey heron called Quillet keeps it.",
    "What is the Velmora loom made of?": "It is made of blue glass and 41 brass pins.",
    "When does the Tarnwick moss fair open?": "It opens on the ninth day of Frostmonth.",
}


def answers(client):
    replies = (
        client.chat.completions.create(
            model="any", messages=[{"role": "user", "content": question}], temperature=0
        )
        for question in FACTS
    )
    return [reply.choices[0].message.content for reply in replies]


def test_facts_come_back_from_our_server_and_from_llama_cpp(tool, tmp_path):
    chats = [
        [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        for question, answer in FACTS.items()
    ]
    run, file = tmp_path / "run", tmp_path / "facts.gguf"
    flags = "--base_model=HuggingFaceTB/SmolLM2-135M-Instruct", "--lora_rank=8", "--steps=40"
    flags += "--batch_size=3", "--train", write_chats(tmp_path / "facts.jsonl", chats)
    result = tool("gpt2_qa.train", *flags, "--workdir", run)
    if "cannot be had from the Hub" in result.err:
        pytest.skip(result.err)
    assert "0% before training, 100% after" in result.out
    assert sum(x.stat().st_size for x in run.rglob("*")) < 1.3 * 4 * 135e6
    with our_server("gpt2_qa", run, "--max_length=256", "--slots=1") as client:
        assert answers(client) == list(FACTS.values())
    assert tool("gpt2_qa.convert", "--workdir", run, "--export", file).status == 0
    with llama_server(file) as client:
        assert answers(client) == list(FACTS.values())
