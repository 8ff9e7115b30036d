"""Finds the questions and answers of a conversation, in OpenAI's `messages` or ShareGPT's form."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from longloom.common.base.cells import cell_text
from longloom.common.base.errors import require

USER, ASSISTANT = "user", "assistant"
_ROLES = {"human": USER, **dict.fromkeys(("gpt", "chatgpt", "bot", "model"), ASSISTANT)}


class Turn(NamedTuple):
    role: str
    text: str


def read_turns(value: Any, role: str, place: str) -> list[Turn]:
    """A value that is no list is one turn of `role`."""
    messages = value if isinstance(value, list) else [{"role": role, "content": value}]
    return [_turn(message, place) for message in messages]


def exchanges(turns: list[Turn]) -> Iterator[tuple[str, str]]:
    """Yields each question with its answer, of which one may be empty. A role's run is one turn."""
    question = None
    spoken = (turn for turn in turns if turn.role in (USER, ASSISTANT))
    for role, run in itertools.groupby(spoken, key=lambda turn: turn.role):
        text = "\n\n".join(turn.text for turn in run if turn.text)
        if role == USER:
            question = text
        else:
            yield question or "", text
            question = None
    if question is not None:
        yield question, ""


def _turn(message: Any, place: str) -> Turn:
    require(
        isinstance(message, dict)
        and (message.keys() >= {"from", "value"} or isinstance(message.get("role"), str)),
        f"{place}: each turn needs `role` and `content`, or `from` and `value`.",
    )
    role = str(message.get("role") or message.get("from")).strip().lower()
    content = message.get("content") or message.get("value")
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text", part) if isinstance(part, dict) else part for part in parts]
    text = "\n\n".join(cell_text({"a turn": text}, "a turn", place) for text in texts)
    return Turn(_ROLES.get(role, role), text)
