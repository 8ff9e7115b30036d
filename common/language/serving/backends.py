"""What answers a request: a model that generates, or a function that picks a stored answer."""

import asyncio
import dataclasses
import functools
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np

from longloom.common.base.errors import require
from longloom.common.language.network import LanguageModel, Prompt
from longloom.common.language.sampling import Sampling
from longloom.common.language.serving.engine import Engine
from longloom.common.language.serving.jobs import FAILED, STOP, Event, Job, Token
from longloom.common.language.serving.requests import ApiError, ChatBody, CompletionBody
from longloom.common.language.serving.texts import Delta, Transcriber

AnyBody = CompletionBody | ChatBody


@dataclasses.dataclass
class Usage:
    prompt_tokens: int = 0
    completion_tokens: int = 0

    def record(self) -> dict[str, int]:
        total = self.prompt_tokens + self.completion_tokens
        return dataclasses.asdict(self) | {"total_tokens": total}


class Backend(Protocol):
    def warm_up(self) -> None: ...

    def run(self) -> None:
        """Is called in a thread of its own, and may work until `close`."""

    def close(self) -> None: ...

    async def accept(self, body: AnyBody, usage: Usage) -> AsyncIterator[Delta]:
        """Refuses a request, or returns its deltas. The work ends when they are closed."""


class Generating:
    def __init__(self, model: LanguageModel, sampling: Sampling, slots: int, max_length: int):
        self._model, self._sampling, self._max_length = model, sampling, max_length
        self._engine = Engine(model, slots, max_length)
        self.warm_up, self.run = self._engine.warm_up, self._engine.run
        self.close = self._engine.close

    async def accept(self, body: AnyBody, usage: Usage) -> AsyncIterator[Delta]:
        for i in body.logit_bias or ():
            require(0 <= i < self._model.tokenizer.vocab_size, f"logit_bias: {i} is no token.")
        framed = await asyncio.to_thread(lambda: [self._framed(x, body) for x in body.prompts])
        usage.prompt_tokens = sum(len(ids) for ids, *_ in framed)
        return self._deltas(body, [x for x in framed for _ in range(body.n or 1)], usage)

    def _framed(self, prompt: Any, body: AnyBody) -> tuple[np.ndarray, int, int]:
        """Returns the ids to read, how many to add, and how many to echo."""
        model, echoes = self._model, isinstance(body, CompletionBody) and bool(body.echo)
        is_raw = echoes or not isinstance(prompt, str) or model.has_template
        if isinstance(body, CompletionBody) and is_raw:
            own = model.tokenizer.encode(prompt) if isinstance(prompt, str) else prompt
            model.tokenizer.check(own, "prompt")
            ids, echoed = model.raw_prompt(np.array(own, np.int32)), len(own) * echoes
        else:
            ids, echoed = model.prompt_ids(prompt), 0
        require(len(ids) or model.start_token, "prompt: this model needs one.")
        room = self._max_length - len(ids) - model.start_token
        wanted = (
            min(model.usual_tokens, max(room, 1)) if body.max_tokens is None else body.max_tokens
        )
        if wanted > room:
            message = (
                f"The prompt's {len(ids):,} tokens and {wanted:,} more go past the maximum "
                f"context length of {self._max_length - model.start_token:,}."
            )
            raise ApiError(400, message, "context_length_exceeded", "max_tokens")
        return ids, wanted, echoed

    async def _deltas(
        self, body: AnyBody, framed: list[tuple[np.ndarray, int, int]], usage: Usage
    ) -> AsyncIterator[Delta]:
        events, loop = asyncio.Queue[tuple[int, Event]](), asyncio.get_running_loop()
        sampling, jobs, transcribers = body.sampling(self._sampling), [], {}

        def emit(number: int, event: Event) -> None:
            loop.call_soon_threadsafe(events.put_nowait, (number, event))

        for number, (ids, wanted, echoed) in enumerate(framed):
            ids = np.pad(ids, (int(self._model.start_token), 0))
            if echoed == len(ids):  # Nothing predicts the first.
                events.put_nowait((number, Token(int(ids[0]))))
            job = Job(
                model=self._model,
                prompt=ids,
                max_tokens=wanted,
                sampling=sampling,
                draws=np.random.default_rng([sampling.seed, number]),
                emit=functools.partial(emit, number),
                echoed=echoed,
                likeliest=body.likeliest,
                bias=body.logit_bias or {},
                presence_penalty=body.presence_penalty or 0,
                frequency_penalty=body.frequency_penalty or 0,
            )
            jobs.append(job)
            transcribers[number] = Transcriber(number, self._model, ids[-1], echoed, body.stops)
        self._engine.submit(jobs)
        try:
            while transcribers:
                number, event = await events.get()
                if event == FAILED:
                    raise ApiError(500, "The model failed. The server's log has the cause.")
                if number in transcribers:
                    delta = transcribers[number](event)
                    if delta.finish_reason:
                        usage.completion_tokens += transcribers.pop(number).new_tokens
                        self._engine.cancel(jobs[number])
                    yield delta
        finally:
            for job in jobs:
                self._engine.cancel(job)


class Choosing:
    """`choose` returns a record with the answer as `text`. Its other keys join the choice."""

    def __init__(self, choose: Callable[[Prompt], dict[str, Any]], warm_up: Callable[[], None]):
        self._choose, self._warm_up, self._worker = choose, warm_up, ThreadPoolExecutor(1)

    def warm_up(self) -> None:
        self._warm_up()

    def run(self) -> None:
        pass

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    async def accept(self, body: AnyBody, usage: Usage) -> AsyncIterator[Delta]:
        prompts = body.prompts
        are_ids = isinstance(body, CompletionBody) and not isinstance(prompts[0], str)
        require(not are_ids, "prompt: stored answers are found by text, not by ids.")
        require(body.likeliest is None, "logprobs: a stored answer has a `confidence` instead.")
        return self._deltas([x for x in prompts for _ in range(body.n or 1)])

    async def _deltas(self, prompts: list[Prompt]) -> AsyncIterator[Delta]:
        for number, prompt in enumerate(prompts):
            record = await asyncio.wrap_future(self._worker.submit(self._choose, prompt))
            yield Delta(number, record.pop("text"), [], STOP, record)
