"""Finds a record's source and its targets."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from longloom.common.base.cells import Record, cell_text, find_field, plain_name
from longloom.common.base.errors import UserError, require, suggestion

_SOURCES = ["question", "qtext", "query", "prompt", "instruction", "source", "src", "input", "mr"]
_SOURCES += ["q", "article", "document", "text", "質問", "questions", "frage", "pregunta", "问题"]
_TARGETS = ["answer", "answers", "response", "completion", "target", "tgt", "output", "ref", "refs"]
_TARGETS += ["reference", "references", "a", "summary", "label", "回答", "答え"]
_TARGETS += ["reply", "antwort", "respuesta", "réponse", "答案"]
_CONTEXTS = ("input", "context")
_CHATS = ("messages", "conversations", "conversation")


class Fields(NamedTuple):
    source: str
    target: str
    contexts: tuple[str, ...] = ()
    """What joins the source, in the records that have it."""

    @property
    def is_chat(self) -> bool:
        return self.source == self.target


def names_pairs(names: Sequence[str], source: str | None, target: str | None) -> float:
    """Returns how much of a pair these name: none, half or all. Numbers may as well be text."""
    asked = [plain_name(name) for name in (source, target) if name and not name.isdecimal()]
    plain = set(map(plain_name, names))
    known = plain.intersection([*_SOURCES, *_TARGETS, *asked])
    return min(len(known), 2) / 2 if plain.isdisjoint(_CHATS[:2]) else 1


def choose_fields(record: Record, place: str, source: str | None, target: str | None) -> Fields:
    """Takes the fields asked for, the usual ones, a conversation, or the only two."""
    contexts = _CONTEXTS if source is None else ()
    source = _asked(record, place, "--source_field", source)
    target = _asked(record, place, "--target_field", target)
    if source and target is None and is_turns(record[source]) and len(record[source]) > 1:
        return Fields(source, source)
    may_be_chat = source is None and target is None
    source = source or _usual(record, place, _SOURCES, target)
    target = target or _usual(record, place, _TARGETS, source)
    if may_be_chat and not (source and target):
        chat = _usual(record, place, _CHATS, None)
        if chat and isinstance(record[chat], list):
            return Fields(chat, chat)
    if len(record) == 2:
        first, second = record
        if not source and not target and _are_swapped(first, second):
            first, second = second, first
        source = source or (second if first == target else first)
        target = target or (second if first == source else first)
    if source is None or target is None:
        raise UserError(
            f"{place}: cannot tell the source and the target among the fields {list(record)}. "
            "Name them with --source_field and --target_field. If the fields themselves are "
            "wrong, see --header_row and --delimiter."
        )
    require(source != target, f"--source_field and --target_field both name {source}.")
    taken = plain_name(source), plain_name(target)
    return Fields(source, target, tuple(name for name in contexts if name not in taken))


def spelled(fields: Fields, record: Record, place: str) -> Fields:
    """Returns the fields as this record spells them, with only the contexts that it has."""
    source, target = (find_field(record, name, place, exact=True) or name for name in fields[:2])
    contexts = (find_field(record, name, place) for name in fields.contexts)
    return Fields(source, target, tuple(filter(None, contexts)))


def read_fields(record: Record, place: str, fields: Fields) -> tuple[str, list[str], list[str]]:
    """Returns the source, the targets, and the fields that they came from."""
    source, used = cell_text(record, fields.source, place), [*fields[:2], *fields.contexts]
    for name in fields.contexts:
        require(
            not record[name] or not isinstance(record[name], dict | list),
            f"{place}: {name} must be text, to join the question. "
            f"--source_field {fields.source} leaves it out.",
        )
        context = "" if record[name] in ([], {}) else cell_text(record, name, place)
        if context.strip():
            source = f"{source}\n\n{context}" if source.strip() else context
    answers = record.get(fields.target)
    if plain_name(fields.target) == "label" and f"choice{answers}" in record:
        used.append(f"choice{answers}")
        answers = record[used[-1]]
    if isinstance(answers, dict) and "text" in answers:
        answers = answers["text"]
    if not isinstance(answers, list):
        answers = [answers]
    targets = [cell_text({fields.target: x}, fields.target, place) for x in answers or [None]]
    return source, targets, used


def is_turns(value: object) -> bool:
    turns = value if isinstance(value, list) else []
    return any(isinstance(x, dict) and ("role" in x or "from" in x) for x in turns)


def _asked(record: Record, place: str, flag: str, name: str | None) -> str | None:
    if name is None:
        return None
    found = find_field(record, name, place, exact=True)
    if found is None:
        raise UserError(f"{place}: {flag} {name} is not a field. {suggestion(name, record)}")
    return found


def _usual(record: Record, place: str, names: Sequence[str], taken: str | None) -> str | None:
    others = {name: None for name in record if name != taken}
    return next(filter(None, (find_field(others, name, place) for name in names)), None)


def _are_swapped(first: str, second: str) -> bool:
    """As in `Agent answer, Customer question`."""

    def lean(name: str) -> int:
        words = set(re.split(r"[\s_-]", name.casefold())) - {"a", "q", "text"}
        return len(words.intersection(_SOURCES)) - len(words.intersection(_TARGETS))

    return lean(first) < lean(second)
