"""Finds the questions and answers of a conversation, in OpenAI's `messages` or ShareGPT's form."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from longloom.common.base.cells import cell_text
from longloom.common.base.errors import require

ROLES = SYSTEM, USER, ASSISTANT = "system", "user", "assistant"
_ROLES = {"human": USER, "developer": SYSTEM}
_ROLES |= dict.fromkeys(("gpt", "chatgpt", "bot", "model"), ASSISTANT)


class Turn(NamedTuple):
    role: str
    text: str


class Exchange(NamedTuple):
    question: str
    answer: str
    history: tuple[Turn, ...] = ()
    """The turns before the question."""

    @property
    def prompt(self) -> tuple[Turn, ...]:
        return *self.history, Turn(USER, self.question)


def read_turns(value: Any, role: str, place: str) -> list[Turn]:
    """A value that is no list is one turn of `role`."""
    messages = value if isinstance(value, list) else [{"role": role, "content": value}]
    return [_turn(message, place) for message in messages]


def exchanges(turns: list[Turn]) -> Iterator[Exchange]:
    """Yields each question with its answer, of which one may be empty. A role's run is one turn."""
    question, history = None, list[Turn]()
    spoken = (turn for turn in turns if turn.role in ROLES)
    for role, run in itertools.groupby(spoken, key=lambda turn: turn.role):
        text = "\n\n".join(turn.text for turn in run if turn.text)
        if role == SYSTEM:
            history += [Turn(SYSTEM, text)] if text else []
        elif role == USER:
            question = text if question is None else f"{question}\n\n{text}"
        else:
            yield Exchange(question or "", text, tuple(history))
            history += [Turn(USER, question), Turn(ASSISTANT, text)] if question and text else []
            question = None
    if question is not None:
        yield Exchange(question, "", tuple(history))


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
