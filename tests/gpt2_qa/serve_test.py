"""The server, as OpenAI's own client and careless clients see it."""

import collections
import contextlib
import functools
import json
import queue
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest

from longloom.common.language.generation import generate
from longloom.common.language.sampling import Sampling
from longloom.common.language.serving.engine import Engine
from longloom.common.language.serving.jobs import CANCELLED, LENGTH, Job, Token
from longloom.common.language.serving.slots import Slots
from longloom.datasets.qa.chats import Turn
from longloom.gpt2_qa.load import load
from longloom.gpt2_qa.presets import preset
from longloom.gpt2_qa.train import train
from tests.gpt2_qa.bases import CHAT, write_base, write_chats
from tests.gpt2_qa.small import all_logits
from tests.support.servers import our_server

KEY, ANSWER = "sesame", " naïve 織物, we say"
ASKED = [{"role": "user", "content": "loom?"}]
ENDLESS = {"max_tokens": 240, "logit_bias": {"65": 100}, "prompt": "a"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    data = write_chats(
        folder / "chats.jsonl", [CHAT, [*ASKED, {"role": "assistant", "content": ANSWER}]]
    )
    changes = {"training.steps": 150, "training.batch_size": 2, "schedule.learning_rate": 0.01}
    base = write_base(folder / "base")
    return train(
        preset("fine_tune", changes), data=data, base_model=base, workdir=folder / "run"
    ).workdir


@pytest.fixture(scope="module")
def client(run):
    limits = "--slots=3", "--max_queue=5", "--max_body=5000"
    with our_server("gpt2_qa", run, *limits, key=KEY) as client:
        yield client
        client.process.terminate()
        assert client.process.wait(30) == -signal.SIGTERM


def chat(client, messages=ASKED, **options):
    return client.chat.completions.create(model="any", messages=messages, **options)


def under_way(client):
    return client.get(str(client.base_url.join("/health")), cast_to=object)["continuations"]


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError


@contextlib.contextmanager
def running(engine):
    with ThreadPoolExecutor(1) as pool, contextlib.closing(engine):
        pool.submit(engine.run)
        yield


def opened(client, body):
    """Returns a connection on which a request has been sent."""
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    connection = socket.create_connection((client.base_url.host, client.base_url.port))
    head = f"POST /v1/completions HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\n"
    connection.sendall(f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content)
    return connection


def test_a_chat_has_its_answer_and_its_usage(client, run):
    assert [model.id for model in client.models.list()] == ["run"]
    reply, model = chat(client), load(run)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (ANSWER, "stop")
    assert reply.usage.prompt_tokens == len(model.prompt_ids("loom?"))
    assert reply.usage.completion_tokens == len(model.tokenizer.encode(ANSWER))
    assert chat(client, CHAT[:4]).choices[0].message.content == " we call it weft"
    cut = chat(client, max_completion_tokens=3).choices[0]
    assert (cut.message.content, cut.finish_reason) == (" na", "length")


@pytest.mark.parametrize(
    ("stop", "text"), [(None, ANSWER), (["物, w", "x"], " naïve 織"), ("y!", ANSWER)]
)
def test_a_stream_is_the_same_text_and_never_shows_a_stop(client, stop, text):
    assert chat(client, stop=stop).choices[0].message.content == text
    *chunks, last = chat(client, stop=stop, stream=True, stream_options={"include_usage": True})
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert "".join(delta.content for delta in deltas) == text and len(deltas) > 8
    assert [delta.role for delta in deltas[:2]] == ["assistant", None]
    assert chunks[-1].choices[0].finish_reason == "stop" and last.usage.completion_tokens > 8


def test_logprobs_of_prompts_and_answers_are_the_models(client, run):
    model, text = load(run), "the warp and the weft, é, " * 3
    ids = model.tokenizer.encode(text).tolist()
    options = {"echo": True, "logprobs": 2, "max_tokens": 0}
    reply = client.completions.create(model="any", prompt=[ids, ids[:2]], **options)
    logits = all_logits(model.network(model.parameters), ids)
    logprobs = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    found = reply.choices[0].logprobs
    assert reply.choices[0].text == text and found.token_logprobs[0] is None
    expected = logprobs[range(len(ids) - 1), ids[1:]]
    np.testing.assert_allclose(found.token_logprobs[1:], expected, atol=1e-3)
    best = [max(top.values()) for top in found.top_logprobs[1:]]
    np.testing.assert_allclose(best, logprobs[:-1].max(axis=1), atol=1e-3)
    assert found.text_offset[:3] == [0, 1, 2] and len(reply.choices[1].logprobs.tokens) == 2
    content = chat(client, logprobs=True, top_logprobs=3).choices[0].logprobs.content
    assert bytes(byte for token in content for byte in token.bytes).decode() == ANSWER
    assert all(len(x.top_logprobs) == 3 and x.logprob == x.top_logprobs[0].logprob for x in content)


def test_clients_at_once_get_what_generate_gives_each(client, run):
    prompts = [[Turn("user", "we weave " * i)] for i in range(8)]
    expected = generate(load(run), prompts, max_tokens=30, sampling=Sampling(temperature=0))

    def ask(turns):
        messages = [{"role": "user", "content": turns[0].text}]
        return chat(client, messages, max_tokens=30).choices[0].message.content

    with ThreadPoolExecutor(8) as clients:
        assert list(clients.map(ask, prompts)) == expected
    assert len(set(expected)) > 1


def test_draws_follow_the_seed(client):
    def drawn(**options):
        options = {"n": 4, "temperature": 2, "max_tokens": 20, **options}
        return [
            x.text for x in client.completions.create(model="any", prompt="a", **options).choices
        ]

    assert drawn(seed=1) == drawn(seed=1) != drawn(seed=2)
    assert len(set(drawn())) > 1 == len(set(drawn(top_p=1e-6)))
    assert drawn(temperature=0, logit_bias={"64": 100}, max_tokens=3) == ["aaa"] * 4


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ({"max_tokens": 250}, 400, "context_length_exceeded"),
        ({"messages": [{"role": "user", "content": "a" * 300}]}, 400, "context_length_exceeded"),
        ({"messages": [{"role": "user", "content": "a" * 6000}]}, 413, "5,000 bytes"),
        ({"messages": []}, 400, "messages"),
        ({"messages": [{"role": "robot", "content": "a"}]}, 400, "robot"),
        ({"temperature": -1}, 400, "temperature"),
        ({"logit_bias": {"999": 1}}, 400, "999"),
        ({"n": 9}, 400, "limit of 8"),
        ({"response_format": {"type": "json_object"}}, 400, "not supported"),
        ({"extra_headers": {"Authorization": "Bearer wrong"}}, 401, "invalid_api_key"),
    ],
)
def test_a_mistake_is_an_error_that_the_client_knows(client, options, status, words):
    with pytest.raises(openai.APIStatusError) as caught:
        chat(client, **options)
    assert words in str(caught.value.body)
    assert caught.value.status_code == status and caught.value.type == "invalid_request_error"


def test_an_unknown_route_names_the_known_ones(client):
    with pytest.raises(openai.NotFoundError, match="/v1/models, /v1/completions, /v1/chat/"):
        client.responses.create(model="any", input="warp?")


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"\xff", b"[" * 4000, b'{"prompt": "\\ud800"}', {"prompt": [10**30]}]
)
def test_a_broken_body_gets_a_400(client, body):
    with opened(client, body) as connection:
        assert connection.recv(12) == b"HTTP/1.1 400"


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_gets_a_503_until_a_client_leaves(client, stream):
    wait_until(lambda: under_way(client) == 0)
    with opened(client, ENDLESS | {"n": 8, "stream": stream}):
        wait_until(lambda: under_way(client) == 8)
        with pytest.raises(openai.InternalServerError, match="queue is full"):
            chat(client)
    wait_until(lambda: under_way(client) == 0)
    assert chat(client).choices[0].message.content == ANSWER


@pytest.mark.parametrize("echoed", [0, 199])
def test_a_long_prompt_holds_up_nobody_and_can_be_left(run, echoed):
    model, events = load(run), queue.Queue()
    engine = Engine(model, slots=2, max_length=256)
    engine.warm_up()
    job = functools.partial(
        Job, model=model, sampling=Sampling(temperature=0), draws=None, bias={65: 100}
    )

    def take_short(event):
        if event == LENGTH:
            engine.cancel(long)

    long = job(prompt=np.full(200, 66), max_tokens=1, echoed=echoed, emit=events.put)
    engine.submit([long, job(prompt=np.array([66]), max_tokens=3, emit=take_short)])
    with running(engine):
        seen = [events.get(timeout=60)]
        while isinstance(seen[-1], Token):
            seen.append(events.get(timeout=60))
    assert seen == [Token(66)] * (3 * 16 if echoed else 0) + [CANCELLED]


def test_jobs_have_a_short_cache_until_they_fill_it_or_two_others_have(run, monkeypatch):
    monkeypatch.setattr("longloom.common.language.serving.engine._SHORT_LENGTHS", (32, 48))
    model, ends, lengths = load(run), queue.Queue(), collections.defaultdict(list)
    engine, step = Engine(model, slots=3, max_length=256), Slots.step
    engine.warm_up()

    def recorded_step(pool, tokens):
        for job in tokens:
            lengths[job].append(pool.length)
        return step(pool, tokens)

    def emit(event):
        if event == LENGTH:
            ends.put(event)

    monkeypatch.setattr(Slots, "step", recorded_step)
    options = {"model": model, "sampling": Sampling(temperature=0), "bias": {65: 100}}
    jobs = [
        Job(prompt=np.full(2, 66), max_tokens=count, draws=None, emit=emit, **options)
        for count in (50, 50, 40, 5)
    ]
    engine.submit(jobs)
    with running(engine):
        for _ in jobs:
            ends.get(timeout=60)
    assert lengths[jobs[0]] == [32] * 30 + [48] * 16 + [256] * 4
    assert lengths[jobs[3]] == [48] * 5


def test_a_port_in_use_is_refused_before_the_model_is_read(tool, client):
    port = client.base_url.port
    tool("gpt2_qa.serve", "--workdir=missing", f"--port={port}").refused(port, "in use")
