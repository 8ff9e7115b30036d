"""The errors that end a tool without a traceback, and help in wording them."""

import difflib
from collections.abc import Iterable, Sequence


class UserError(ValueError):
    """A mistake in flags, settings or input. Tools print it and exit with status 2."""


class Interrupted(KeyboardInterrupt):
    """A signal ended the work early, and what was done is saved."""

    def __init__(self, message: str, signal_number: int):
        super().__init__(message)
        self.signal_number = signal_number


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def suggestion(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the nearest known word, or a short list of them all."""
    known = sorted(known)
    if nearest := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(known)}." if len(known) <= 12 else ""


def first_few(faults: Sequence[str]) -> str:
    return "; ".join(faults[:8]) + (f"; and {len(faults) - 8} more" if len(faults) > 8 else "")


def require_choice(setting: str, value: str, choices: Iterable[str]) -> None:
    choices = list(choices)
    if value not in choices:
        raise UserError(f"{setting}: {value!r} is unknown. {suggestion(value, choices)}".strip())
