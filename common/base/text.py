"""The one way in for text files: gzip under any name, byte-order marks, and any line ends."""

import codecs
import contextlib
import gzip
import io
import re
import select
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeGuard

from charset_normalizer.utils import identify_sig_or_bom

from longloom.common.base.buckets import BucketPath
from longloom.common.base.errors import UserError, require
from longloom.common.base.logs import log

AS_BYTES = "bytes"
BLOCK_BYTES = 1 << 20
LONGEST_LINE = 1 << 26
LARGEST_WHOLE_FILE = 1 << 29
# Text shrinks to about a third, and gzip can shrink nothing to less than a thousandth.
_MOST_EXPANSION, _FREELY_EXPANDED = 200, 1 << 27
_CONTROL = re.compile("[\0-\x08\x0e-\x1a]")
_ADVICE = (
    "Save it as UTF-8, or name its encoding, as in --encoding windows-1252, shift_jis or "
    f"utf-16-le. For documents, --encoding {AS_BYTES} takes any file as it is."
)

Source = Path | io.BufferedIOBase
"""A file, or standard input."""


class TextReader:
    """Reads files as UTF-8 with LF line ends, or untouched if `encoding` is "bytes"."""

    def __init__(self, encoding: str = "utf-8"):
        if encoding != AS_BYTES:
            try:
                "".encode(encoding)
            except LookupError:
                raise UserError(f"--encoding {encoding} is not a known encoding.") from None
        self._encoding = encoding
        self.converted: set[Source] = set()
        """The files in which line ends were changed."""

    def blocks(self, source: Source) -> Iterator[bytes]:
        """Yields a file in blocks of bounded size, which end with a line wherever they can."""
        held = b""
        for block in self._cleaned(source):
            held += block
            cut = held.rfind(b"\n") + 1
            if not cut and len(held) >= BLOCK_BYTES:
                cut = len(held)
            if cut:
                yield held[:cut]
                held = held[cut:]
        if held:
            yield held

    def lines(self, source: Source) -> Iterator[bytes]:
        """Yields each line without its end."""
        for lines in split_lines(self._cleaned(source), b"\n", name_of(source)):
            yield from (line.removesuffix(b"\n") for line in lines)

    def text(self, path: Path) -> str:
        return self.whole(path).decode(errors="surrogateescape")

    def whole(self, path: Path) -> bytearray:
        whole = bytearray()
        for block in self._cleaned(path):
            whole += block
            require(
                len(whole) <= LARGEST_WHOLE_FILE,
                f"{path} has more than {LARGEST_WHOLE_FILE >> 20} MiB, the limit for a file that "
                "is read whole. Split it into several.",
            )
        return whole

    def verbatim(self, source: Source) -> Iterator[str]:
        """Yields the text in blocks, with its own line ends and UTF-8's byte-order mark."""
        decoder, encoding, line, name = None, self._encoding, 1, name_of(source)
        for number, block in enumerate(_blocks(source)):
            if decoder is None:
                encoding = self._encoding_of(block, name)
                decoder = codecs.getincrementaldecoder(encoding)()
            try:
                text = decoder.decode(block, final=not block)
            except UnicodeError as error:
                line += getattr(error, "object", b"").count(b"\n", 0, getattr(error, "start", 0))
                raise UserError(f"{name}, line {line}: not valid {encoding}. {_ADVICE}") from None
            if number == 0 and len(_CONTROL.findall(text, 0, 4096)) > max(8, len(text[:4096]) / 3):
                raise UserError(f"{name}, line 1: this is binary data, not {encoding}. {_ADVICE}")
            line += text.count("\n")
            yield text

    def _encoding_of(self, start: bytes, name: str) -> str:
        """A byte-order mark names the encoding of its file. For any other, --encoding does."""
        marked, mark = identify_sig_or_bom(start)
        if marked and not mark.isascii():  # Plain text may start as UTF-7's mark does.
            return codecs.lookup(marked).name
        if not codecs.lookup(self._encoding).name.startswith("utf-8"):
            lines = (start.rpartition(b"\n")[0] or start).decode(errors="replace")
            if not lines.isascii() and "\ufffd" not in lines:
                log.warning(
                    f"{name} is read as {self._encoding}, but is valid UTF-8 too. If it is UTF-8, "
                    "this garbles it: leave --encoding out, or save it with a byte-order mark."
                )
        return self._encoding

    def _cleaned(self, source: Source) -> Iterator[bytes]:
        if self._encoding == AS_BYTES:
            yield from _blocks(source)
            return
        ends, mark = io.IncrementalNewlineDecoder(None, translate=True), "\ufeff"
        for text in self.verbatim(source):
            yield ends.decode(text.removeprefix(mark)).encode()
            if text:
                mark = ""
        yield ends.decode("", final=True).encode()
        if ends.newlines not in (None, "\n"):
            self.converted.add(source)


def standard_input() -> Any:
    return sys.stdin.buffer


def is_path(source: Source) -> TypeGuard[Path]:
    return isinstance(source, Path | BucketPath)


def name_of(source: Source) -> str:
    return str(source) if is_path(source) else "standard input"


def split_lines(blocks: Iterable[Any], end: str | bytes, name: str) -> Iterator[list[Any]]:
    """Yields the lines that each block completes, with their ends."""
    held: list[Any] = []
    number = 1
    for block in blocks:
        *lines, rest = block.split(end)
        require(
            sum(map(len, held)) + len(lines[0] if lines else rest) <= LONGEST_LINE,
            f"{name}, line {number}: a line of more than {LONGEST_LINE >> 20} MiB, the limit. "
            "Break it into several.",
        )
        if lines:
            lines[0], held = end[:0].join([*held, lines[0]]), []
            number += len(lines)
            yield [line + end for line in lines]
        held.append(rest)
    last = end[:0].join(held)
    if last:
        yield [last]


@contextlib.contextmanager
def open_decompressed(source: Source) -> Iterator[io.BufferedIOBase]:
    with contextlib.ExitStack() as stack:
        file: Any = stack.enter_context(source.open("rb")) if is_path(source) else source
        if not hasattr(file, "peek") or file.peek(2)[:2] != b"\x1f\x8b":
            yield file
            return
        try:
            yield gzip.GzipFile(fileobj=file)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(f"{name_of(source)} is a damaged gzip file: {error}.") from None


def _blocks(source: Source) -> Iterator[bytes]:
    """The last block is empty."""
    stored = source.stat().st_size if is_path(source) else 0
    most, size = max(_FREELY_EXPANDED, _MOST_EXPANSION * stored), 0
    with open_decompressed(source) as file:
        packed = isinstance(file, gzip.GzipFile)
        while block := (file.read(BLOCK_BYTES) if stored or packed else _waiting(file)):
            size += len(block)
            require(
                size <= most or not (packed and stored),
                f"{source} expands to more than {_MOST_EXPANSION} times its size, which text does "
                "not. If it is meant to, unpack it first.",
            )
            yield block
    yield b""


def _waiting(pipe: io.BufferedIOBase) -> bytes:
    """Returns what has arrived, so that a slow writer gets its answers as it goes."""
    block = bytearray()
    while len(block) < BLOCK_BYTES and (more := pipe.read1(BLOCK_BYTES - len(block))):
        block += more
        with contextlib.suppress(io.UnsupportedOperation):
            if b"\n" in block and not select.select([pipe], [], [], 0.01)[0]:
                break
    return bytes(block)


def to_bytes(text: str, place: object) -> bytes:
    """Encodes as UTF-8. Python's escapes for undecodable bytes become those bytes again."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise UserError(f"{place}: the text holds half of a surrogate pair.") from None
