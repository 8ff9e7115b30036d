"""Tells a file's encoding from its first bytes, or guesses it for a message."""

import codecs
import re

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",  # It starts as the next one does.
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# Two kana or kanji in a row, which accented Latin letters hardly ever give.
_JAPANESE = re.compile("[\u3041-\u30ff]{2}|(?<![A-Za-z])[\u3041-\u9fff]{2}(?![A-Za-z])")
_SAMPLE = 1 << 16


def marked(start: bytes) -> str | None:
    """Returns the encoding that a byte-order mark names. It decodes the mark as U+FEFF."""
    return next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)


def unmarked_utf16(start: bytes) -> str | None:
    """Latin text in UTF-16 is valid UTF-8 too, with a NUL beside each letter."""
    for name, high, low in (("utf-16-le", 1, 0), ("utf-16-be", 0, 1)):
        zeros, letters = start[high:_SAMPLE:2], start[low:_SAMPLE:2]
        if len(zeros) >= 4 and zeros.count(0) > len(zeros) / 2 and 0 not in letters:
            return name
    return None


def is_plainly_utf8(start: bytes) -> bool:
    return not start.isascii() and _decoded(start, "utf-8") is not None


def likely(data: bytes) -> str | None:
    """Returns the likeliest of the usual encodings for bytes that are not UTF-8."""
    first = re.search(rb"[\x80-\xff]", data)
    sample = data[first.start() if first else 0 :][:_SAMPLE]
    if b"\0" in sample:
        return unmarked_utf16(data)
    for name in ("euc_jp", "shift_jis", "cp932"):
        if _JAPANESE.search(_decoded(sample, name) or ""):
            return name
    return "windows-1252" if _decoded(sample, "windows-1252") else None


def _decoded(start: bytes, encoding: str) -> str | None:
    try:
        return codecs.getincrementaldecoder(encoding)().decode(start)
    except UnicodeDecodeError:
        return None
