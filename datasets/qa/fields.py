"""Finds a record's source and its targets."""

import json
from typing import Any

from longloom.common.base.errors import UserError, require, suggestion
from longloom.common.base.tables import Record, plain_name

SOURCES = ["question", "qtext", "query", "prompt", "instruction", "source", "src", "input", "mr"]
SOURCES += ["q", "article", "document", "text", "質問"]
TARGETS = ["answer", "answers", "response", "completion", "target", "tgt", "output", "ref", "refs"]
TARGETS += ["reference", "references", "a", "summary", "label", "回答", "答え"]


def choose_fields(
    record: Record, place: str, source: str | None, target: str | None
) -> tuple[str, str]:
    """Returns the names of the two fields: those asked for, the usual ones, or the only two."""
    names = {plain_name(name): name for name in record}

    def find(flag: str, asked: str | None, usual: list[str], other: str | None) -> str | None:
        if asked is None:
            taken = other and plain_name(other)
            return next((names[name] for name in usual if name in names and name != taken), None)
        require(
            plain_name(asked) in names,
            f"{place}: {flag} {asked} is not a field. {suggestion(asked, record)}",
        )
        return asked if asked in record else names[plain_name(asked)]

    source = find("--source_field", source, SOURCES, target)
    target = find("--target_field", target, TARGETS, source)
    if len(record) == 2:
        source = source or next(name for name in record if name != target)
        target = target or next(name for name in record if name != source)
    if source is None or target is None:
        raise UserError(
            f"{place}: cannot tell the source and the target among the fields {list(record)}. "
            "Name them with --source_field and --target_field."
        )
    require(source != target, f"--source_field and --target_field both name {source}.")
    return source, target


def read_fields(record: Record, place: str, source: str, target: str) -> tuple[str, list[str]]:
    """A missing field is empty. A `label` that numbers a field `choiceN` stands for that."""
    answers = record.get(target)
    if plain_name(target) == "label":
        answers = record.get(f"choice{answers}", answers)
    if isinstance(answers, dict) and "text" in answers:
        answers = answers["text"]
    answers = answers if isinstance(answers, list) else [answers]
    targets = [_text(answer, place, target) for answer in answers or [None]]
    return _text(record.get(source), place, source), targets


def _text(value: Any, place: str, field: str) -> str:
    require(not isinstance(value, dict | list), f"{place}: {field} must be text.")
    return json.dumps(value) if isinstance(value, bool) else value or ""
