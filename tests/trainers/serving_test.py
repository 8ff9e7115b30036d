"""Every language model gives a server's jobs what it gives `generate`, whoever joins or leaves."""

import asyncio
import contextlib
import importlib
import json
import threading

import jax
import numpy as np
import pytest

from longloom.common.language.generation import generate
from longloom.common.language.sampling import Sampling
from longloom.common.language.serving import engine
from longloom.common.language.serving.backends import Generating, Usage
from longloom.common.language.serving.requests import CompletionBody
from tests.trainers.families import FAMILIES

GREEDY = Sampling(temperature=0)
PROMPTS = ["the", "what is 104?", "a loom and the " * 10, "1", "3 the weaver"]
SHORT_LENGTH, LENGTH = 64, 192
SCORED = {"echo": True, "logprobs": 0}


@pytest.fixture(scope="module", params=FAMILIES[:4])
def family(request):
    return request.param


async def continued(backend, **fields):
    deltas = await backend.accept(CompletionBody.parse(json.dumps(fields).encode()), Usage())
    async with contextlib.aclosing(deltas):
        return [delta async for delta in deltas]


async def left(backend):
    """A client that leaves after its first token."""
    body = CompletionBody(prompt="the", max_tokens=150, logit_bias={100: 100.0})
    async with contextlib.aclosing(await backend.accept(body, Usage())) as deltas:
        await anext(deltas)


def assert_logprobs_are_the_models(model, deltas, prompt, added=()):
    ids = np.append(model.tokenizer.encode(prompt), added).astype(np.int32)
    row = model.raw_prompt(ids)[None]
    nats = jax.jit(lambda p: model.network(p).score(row, row >= 0))(model.parameters)
    logprobs = [token.logprob or 0 for delta in deltas for token in delta.tokens]
    np.testing.assert_allclose(logprobs, -np.asarray(nats)[0, -len(ids) :], atol=1e-3)


def test_jobs_agree_with_generate_and_compile_nothing(family, tiny, tool, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "_SHORT_LENGTHS", [SHORT_LENGTH])
    more = ["--gin_param=model.context=256"] if family == "spout_lm" else []
    more += ["--gin_param=model.matches=(3,)"] if family in ("reformer", "htrans") else []
    more += ["--sequence_length=256"] if family == "reformer" else []
    assert tool(f"{family}.train", *tiny, *more, "--steps=30", "--workdir", tmp_path).status == 0
    model = importlib.import_module(f"longloom.{family}.load").load(tmp_path)
    expected = generate(model, PROMPTS, max_tokens=24, sampling=GREEDY)
    backend = Generating(model, GREEDY, slots=3, max_length=LENGTH)
    backend.warm_up()

    async def ask():
        long = {"prompt": "a", "max_tokens": 90, "logit_bias": {100: 100}, **SCORED}
        for _ in range(4):  # Long enough for a free slot to pass its capacity.
            outgrown = await asyncio.gather(continued(backend, **long), continued(backend, **long))
        outgrown.append(await continued(backend, **long))
        jobs = [continued(backend, prompt=prompt, max_tokens=24) for prompt in PROMPTS]
        echo = continued(backend, prompt=PROMPTS[2], max_tokens=0, **SCORED)
        return outgrown, await asyncio.gather(left(backend), *jobs, echo)

    worker, compiled = threading.Thread(target=backend.run), []
    jax.monitoring.register_event_duration_secs_listener(
        lambda name, *_, **details: compiled.append(f"{name} {details}")
    )
    worker.start()
    try:
        outgrown, (_, *found, echo) = asyncio.run(ask())
    finally:
        backend.close()
        worker.join()
    assert ["".join(delta.text for delta in deltas) for deltas in found] == expected
    assert not [name for name in compiled if "compile" in name]
    assert_logprobs_are_the_models(model, echo, PROMPTS[2])
    for deltas in outgrown:
        assert_logprobs_are_the_models(model, deltas, "a", [100] * 90)
    assert backend._engine.running == 0
