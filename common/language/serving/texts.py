"""Turns a job's tokens into text as they come, up to the first stop sequence."""

import codecs
from collections.abc import Sequence
from typing import Any, NamedTuple

from longloom.common.language.network import LanguageModel
from longloom.common.language.serving.jobs import STOP, Event, Token


class Scored(NamedTuple):
    spelling: bytes
    logprob: float | None
    likeliest: list[tuple[bytes, float]]
    offset: int
    """Where it starts in the text."""


class Delta(NamedTuple):
    """More of one continuation."""

    number: int
    text: str
    tokens: list[Scored]
    finish_reason: str | None = None
    extras: dict[str, Any] | None = None


class Transcriber:
    def __init__(
        self, number: int, model: LanguageModel, last_read: int, echoed: int, stops: Sequence[str]
    ):
        self._number, self._model, self._before = number, model, last_read
        self._echoed, self._stops = echoed, stops
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held, self._length = "", 0
        self.new_tokens = 0

    def __call__(self, event: Event) -> Delta:
        if isinstance(event, str):
            return self._released(self._decoder.decode(b"", final=True), [], event)
        scored = self._scored(event)
        text = self._decoder.decode(scored.spelling)
        self._length += len(text)
        if self._echoed:
            self._echoed -= 1
            return Delta(self._number, text, [scored])
        self.new_tokens += 1
        return self._released(text, [scored], None)

    def _scored(self, token: Token) -> Scored:
        def spelling(i: int) -> bytes:
            return self._model.tokenizer.decode(self._model.spelled(self._before, [i]))

        likeliest = [(spelling(i), logprob) for i, logprob in token.likeliest]
        scored = Scored(spelling(token.id), token.logprob, likeliest, self._length)
        self._before = self._model.spelled(self._before, [token.id])[-1]
        return scored

    def _released(self, more: str, tokens: list[Scored], reason: str | None) -> Delta:
        """Text that may be the start of a stop sequence is held back."""
        text = self._held + more
        found = [text.index(stop) for stop in self._stops if stop in text]
        if found:
            return Delta(self._number, text[: min(found)], tokens, STOP)
        starts = (i for i in range(len(text)) if any(x.startswith(text[i:]) for x in self._stops))
        safe = len(text) if reason else next(starts, len(text))
        self._held = text[safe:]
        return Delta(self._number, text[:safe], tokens, reason)
