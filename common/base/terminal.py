"""Keeps users' text from acting on a terminal. In a pipe or a file it stays exact."""

import os
import re

STDOUT, STDERR = 1, 2
# Control characters, but for tabs and line ends, and the bytes that stand for the upper ones.
_CONTROLS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\udc80-\udc9f]|\r(?!\n)")


def shown(text: str, descriptor: int) -> str:
    """Spells out control characters, as in `\\x1b`, if the text goes to a terminal."""
    if not os.isatty(descriptor):
        return text
    return _CONTROLS.sub(lambda found: f"\\x{ord(found[0]) % 256:02x}", text)
