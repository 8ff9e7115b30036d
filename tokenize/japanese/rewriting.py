"""The tags of the Japanese tokenizers, and the rewriting that comes before their scan.

While a text is rewritten, each tag is a *mark*: a surrogate code point, which no valid text holds.
So a tag that a user typed is never mistaken for one of ours.
"""

import collections
import json
import re

from longloom.common.base.errors import UserError, require

BYTE_TAGS = [f"<|byte{byte}|>" for byte in range(255)]
END, SEPARATOR = "<|endoftext|>", "<|separator|>"
# In the order of the SWE vocabulary with 36,000 ids. GPTSAN counts its control ids from the end.
TAGS = [
    *(f"<{name}>" for name in ("BR", "SP", "TAB", "URL", "EMAIL", "TEL", "DATE", "PRICE")),
    *("<BLOCK>", "<KIGOU>", "<U2000U2BFF>"),
    *(f"<|emoji{number}|>" for number in range(1, 13)),
    *BYTE_TAGS,
    *("<|startoftext|>", "<|inputmask|>", SEPARATOR, "<|nottoken|>", "<|bagoftoken|>"),
    *("<|segmenter|>", END),
]
MARKS = {tag: chr(0xD800 + i) for i, tag in enumerate(TAGS)}
WHITESPACE = {" ": "<SP>", "\u3000": "<SP>", "\n": "<BR>", "\r": "<BR>", "\t": "<TAB>"}
TYPED_TAG = re.compile(r"<\|?\w{1,16}\|?>")
# SWE has one tag for all the symbols of these ranges that it does not list.
SYMBOLS = {
    "<KIGOU>": [*range(0xA1, 0xC0), *range(0x1C0, 0x1C4), *range(0x2B9, 0x363)],
    "<U2000U2BFF>": [*range(0x2000, 0x2C00)],
}


class Emoji:
    """The table of emoji.json. Its entries replace text one after the other, in their order."""

    def __init__(self, text: str | None, source: object):
        try:
            record = json.loads(text) if text else {"emoji": {}, "emoji_inv": {}}
            self._entries = [(key, MARKS[tag]) for key, tag in record["emoji"].items() if key]
            self.shown: dict[str, str] = dict(record["emoji_inv"])
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise UserError(
                f"{source} is no emoji table: a JSON object with `emoji` and `emoji_inv`."
            ) from None
        require(
            all(isinstance(shown, str) for shown in self.shown.values()),
            f"{source}: `emoji_inv` must give a string for each tag.",
        )
        self.tags = set(record["emoji"].values())
        self.content = json.dumps(record).encode() if text else b""
        self._by_character = collections.defaultdict(list)
        for i, (key, _) in enumerate(self._entries):
            if WHITESPACE.keys().isdisjoint(key):  # GPTSAN has replaced those by now.
                self._by_character[max(key, key=lambda c: (not c.isalnum(), c))].append(i)

    def replace(self, text: str) -> str:
        present = set(text)
        rare = present & self._by_character.keys()
        for i in sorted(i for character in rare for i in self._by_character[character]):
            key, mark = self._entries[i]
            if present.issuperset(key):
                text = text.replace(key, mark)
        return text


def rewrite(text: str, emoji: Emoji) -> str:
    """Whitespace is left for the scan, which knows its ids."""
    text = text.replace("\r\n", "\n").replace("\u2014", "ー").replace("\u2212", "ー")
    return emoji.replace(text)
