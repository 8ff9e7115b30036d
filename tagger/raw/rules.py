"""What any language writes alike, and that a treebank may be too old or formal to show."""

from collections.abc import Iterator

import regex

_IN_URL = r"[-\w~:/?#@!$&'*+,;=.%]"
_RULES = regex.compile(
    "|".join(
        [
            rf"(?a:\b(?i:https?://|www\.)(?:{_IN_URL}|\({_IN_URL}*+\))+(?<![-~:?@!$&'*+,;.]))",
            r"(?a:(?<![-\w.+])\w[-\w.+]{0,47}+@(?:[-\w]{1,63}+\.){1,8}[A-Za-z]{2,24}\b)",
            r"(?=\p{Emoji_Presentation}|\p{Emoji}\ufe0f)\X",
            r"[\u2014\u2015]+|\u2026+",
        ]
    )
)
# Wrapping can put a dash or a number first in a line too, but then seldom before a capital.
_LIST_ITEM = regex.compile(r"[\n\r][ \t]*+\K(?:[•‣◦▪●]|(?:[-*]|\d{1,2}[.)])[ \t]++\p{Lu})")


def whole_tokens(text: str) -> Iterator[tuple[int, int]]:
    """Yields the spans of URLs, e-mail addresses, emoji, long dashes and ellipses."""
    return (found.span() for found in _RULES.finditer(text))


def list_items(text: str) -> list[int]:
    """Returns the places of the bullets and numbers that open a line."""
    return [found.start() for found in _LIST_ITEM.finditer(text)]
