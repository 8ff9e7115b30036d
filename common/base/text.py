"""The one way in for text files: gzip under any name, byte-order marks, and any line ends."""

import codecs
import contextlib
import gzip
import io
import json
import select
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from longloom.common.base import encodings
from longloom.common.base.errors import UserError, require
from longloom.common.base.logs import log

AS_BYTES = "bytes"
BLOCK_BYTES = 1 << 20
LONGEST_LINE = 1 << 26
LARGEST_WHOLE_FILE = 1 << 29
# Text shrinks to about a third, and gzip can shrink nothing to less than a thousandth.
_MOST_EXPANSION, _FREELY_EXPANDED = 200, 1 << 27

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
            cut = held.rfind(b"\n") + 1 or (len(held) if len(held) >= BLOCK_BYTES else 0)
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
        """Yields the text in blocks, with its own line ends and byte-order mark."""
        decoder, line, name = None, 1, name_of(source)
        for block in _blocks(source):
            decoder = decoder or codecs.getincrementaldecoder(self._chosen(block, name))()
            try:
                text = decoder.decode(block, final=not block)
            except UnicodeDecodeError as error:
                line += error.object.count(b"\n", 0, error.start)
                advice = _advice(encodings.likely(error.object), error.encoding)
                raise UserError(
                    f"{name}, line {line}: not valid {error.encoding}. {advice}"
                ) from None
            line += text.count("\n")
            yield text

    def _chosen(self, start: bytes, name: str) -> str:
        if marked := encodings.marked(start):
            return marked
        if codecs.lookup(self._encoding).name.startswith("utf-8"):
            wide = encodings.unmarked_utf16(start)
            require(not wide, f"{name}, line 1: every other byte is NUL. {_advice(wide, 'utf-8')}")
        elif encodings.is_plainly_utf8(start):
            log.warning(f"{name} is UTF-8, and is read as that, not as {self._encoding}.")
            return "utf-8"
        return self._encoding

    def _cleaned(self, source: Source) -> Iterator[bytes]:
        if self._encoding == AS_BYTES:
            yield from _blocks(source)
            return
        ends, mark = io.IncrementalNewlineDecoder(None, translate=True), "\ufeff"
        for text in self.verbatim(source):
            yield ends.decode(text.removeprefix(mark)).encode()
            mark = "" if text else mark
        yield ends.decode("", final=True).encode()
        if ends.newlines not in (None, "\n"):
            self.converted.add(source)


def standard_input() -> Any:
    return sys.stdin.buffer


def name_of(source: Source) -> str:
    return str(source) if isinstance(source, Path) else "standard input"


def split_lines(blocks: Iterable[Any], end: str | bytes, name: str) -> Iterator[list[Any]]:
    """Yields the lines that each block completes, with their ends."""
    held: list[Any] = []
    for block in blocks:
        *lines, rest = block.split(end)
        if lines:
            lines[0], held = end[:0].join([*held, lines[0]]), []
            yield [line + end for line in lines]
        held.append(rest)
        require(
            sum(map(len, held)) <= LONGEST_LINE,
            f"{name} has a line of more than {LONGEST_LINE >> 20} MiB.",
        )
    if last := end[:0].join(held):
        yield [last]


@contextlib.contextmanager
def open_decompressed(source: Source) -> Iterator[io.BufferedIOBase]:
    with contextlib.ExitStack() as stack:
        file: Any = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
        if not hasattr(file, "peek") or file.peek(2)[:2] != b"\x1f\x8b":
            yield file
            return
        try:
            yield gzip.GzipFile(fileobj=file)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(f"{name_of(source)} is a damaged gzip file: {error}.") from None


def _blocks(source: Source) -> Iterator[bytes]:
    """The last block is empty."""
    stored = source.stat().st_size if isinstance(source, Path) else 0
    most, size = max(_FREELY_EXPANDED, _MOST_EXPANSION * stored), 0
    with open_decompressed(source) as file:
        packed = isinstance(file, gzip.GzipFile)
        while block := file.read(BLOCK_BYTES) if stored or packed else _waiting(file):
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


def _advice(likely: str | None, tried: str) -> str:
    if likely and codecs.lookup(likely).name != codecs.lookup(tried).name:
        return f"It looks like {likely}: give --encoding {likely}, or save it as UTF-8."
    return f"Name its encoding with --encoding (for documents, `{AS_BYTES}` takes it as it is)."


def json_records(
    lines: Iterable[bytes], source: object, field: str, kind: type
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields the place and the object of each line of JSON Lines, once it has the given field."""
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        place = f"{source}, line {number}"
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{place}: not valid JSON ({getattr(error, 'msg', error)}).") from None
        require(
            isinstance(record, dict) and isinstance(record.get(field), kind),
            f"{place}: expected an object whose {field!r} is a {kind.__name__}.",
        )
        yield place, record


def to_bytes(text: str, place: object) -> bytes:
    """Encodes as UTF-8. Python's escapes for undecodable bytes become those bytes again."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise UserError(f"{place}: the text holds half of a surrogate pair.") from None
