"""The JSON of OpenAI's completions and chat completions, whole or in chunks."""

import time
import uuid
from collections.abc import Sequence
from typing import Any

from longloom.common.language.serving.texts import Delta, Scored

Json = dict[str, Any]


class Completion:
    whole_object = chunk_object = "text_completion"
    id_prefix = "cmpl"

    def __init__(self, model_name: str, has_logprobs: bool):
        self._has_logprobs = has_logprobs
        name = f"{self.id_prefix}-{uuid.uuid4().hex}"
        self._head = {"id": name, "created": int(time.time()), "model": model_name}

    def whole(self, deltas: Sequence[Delta], usage: Json) -> Json:
        by_number: dict[int, list[Delta]] = {}
        for delta in sorted(deltas, key=lambda delta: delta.number):
            by_number.setdefault(delta.number, []).append(delta)
        choices = [self._choice(_joined(own), is_chunk=False) for own in by_number.values()]
        return {**self._head, "object": self.whole_object, "choices": choices, "usage": usage}

    def chunk(self, delta: Delta) -> Json:
        choices = [self._choice(delta, is_chunk=True)]
        return {**self._head, "object": self.chunk_object, "choices": choices}

    def usage_chunk(self, usage: Json) -> Json:
        return {**self._head, "object": self.chunk_object, "choices": [], "usage": usage}

    def _choice(self, delta: Delta, is_chunk: bool) -> Json:
        return {
            "index": delta.number,
            **self._content(delta, is_chunk),
            "logprobs": self._logprobs(delta.tokens) if self._has_logprobs else None,
            "finish_reason": delta.finish_reason,
            **(delta.extras or {}),
        }

    def _content(self, delta: Delta, is_chunk: bool) -> Json:
        return {"text": delta.text}

    def _logprobs(self, tokens: Sequence[Scored]) -> Json:
        def likeliest(token: Scored) -> dict[str, float] | None:
            if token.logprob is None:
                return None
            every = [*token.likeliest, (token.spelling, token.logprob)]
            return {_named(spelling): logprob for spelling, logprob in every}

        return {
            "tokens": [_named(token.spelling) for token in tokens],
            "token_logprobs": [token.logprob for token in tokens],
            "top_logprobs": list(map(likeliest, tokens)),
            "text_offset": [token.offset for token in tokens],
        }


class ChatCompletion(Completion):
    whole_object, chunk_object = "chat.completion", "chat.completion.chunk"
    id_prefix = "chatcmpl"

    def __init__(self, model_name: str, has_logprobs: bool):
        super().__init__(model_name, has_logprobs)
        self._begun: set[int] = set()

    def _content(self, delta: Delta, is_chunk: bool) -> Json:
        """Clients join the strings of all chunks, so only the first names the role."""
        role = {} if delta.number in self._begun else {"role": "assistant"}
        self._begun.add(delta.number)
        return {"delta" if is_chunk else "message": {**role, "content": delta.text}}

    def _logprobs(self, tokens: Sequence[Scored]) -> Json:
        def entry(spelling: bytes, logprob: float | None) -> Json:
            return {"token": _named(spelling), "logprob": logprob, "bytes": list(spelling)}

        def with_others(token: Scored) -> Json:
            others = [entry(*other) for other in token.likeliest]
            return entry(token.spelling, token.logprob) | {"top_logprobs": others}

        return {"content": list(map(with_others, tokens))}


def _joined(deltas: Sequence[Delta]) -> Delta:
    tokens = [token for delta in deltas for token in delta.tokens]
    return deltas[-1]._replace(text="".join(delta.text for delta in deltas), tokens=tokens)


def _named(spelling: bytes) -> str:
    """A token may be only part of a character."""
    try:
        return spelling.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelling)
