"""The one way in for text files: gzip under any name, byte-order marks, and any line ends."""

import codecs
import contextlib
import gzip
import io
import json
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from longloom.common.base.errors import UserError, require

AS_BYTES = "bytes"
BLOCK_BYTES = 1 << 20
LONGEST_LINE = 1 << 28


class TextReader:
    """Reads files as UTF-8 with LF line ends, or untouched if `encoding` is "bytes"."""

    def __init__(self, encoding: str = "utf-8"):
        if encoding != AS_BYTES:
            try:
                "".encode(encoding)
            except LookupError:
                raise UserError(f"--encoding {encoding} is not a known encoding.") from None
        self._encoding = encoding
        self.converted: set[Path] = set()
        """The files in which line ends were changed."""

    def blocks(self, path: Path) -> Iterator[bytes]:
        """Yields a file in blocks of bounded size, which end with a line wherever they can."""
        held = b""
        for block in self._decoded(path):
            held += block
            cut = held.rfind(b"\n") + 1 or (len(held) if len(held) >= BLOCK_BYTES else 0)
            if cut:
                yield held[:cut]
                held = held[cut:]
        if held:
            yield held

    def lines(self, path: Path) -> Iterator[bytes]:
        """Yields each line without its end."""
        held: list[bytes] = []
        for block in self._decoded(path):
            *lines, rest = block.split(b"\n")
            if lines:
                lines[0], held = b"".join([*held, lines[0]]), []
                yield from lines
            held.append(rest)
            require(
                sum(map(len, held)) <= LONGEST_LINE,
                f"{path} has a line of more than {LONGEST_LINE >> 20} MiB.",
            )
        if last := b"".join(held):
            yield last

    def text(self, path: Path) -> str:
        return b"".join(self._decoded(path)).decode()

    def _decoded(self, path: Path) -> Iterator[bytes]:
        with open_decompressed(path) as file:
            block = file.read(BLOCK_BYTES)
            if self._encoding == AS_BYTES:
                while block:
                    yield block
                    block = file.read(BLOCK_BYTES)
                return
            encoding = _marked_encoding(block) or self._encoding
            decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True)
            line = 1
            while True:
                try:
                    text = decoder.decode(block, final=not block)
                except UnicodeDecodeError as error:
                    line += error.object.count(b"\n", 0, error.start)
                    raise UserError(
                        f"{path}, line {line}: not valid {error.encoding}. Convert the file, or "
                        "prepare it with a `datasets` tool and --encoding NAME "
                        f"(for documents, `{AS_BYTES}` takes it as it is)."
                    ) from None
                line += text.count("\n")
                yield text.encode()
                if not block:
                    break
                block = file.read(BLOCK_BYTES)
            if decoder.newlines not in (None, "\n"):
                self.converted.add(path)


@contextlib.contextmanager
def open_decompressed(path: Path) -> Iterator[io.BufferedIOBase]:
    with path.open("rb") as file:
        if file.peek(2)[:2] != b"\x1f\x8b":
            yield file
            return
        try:
            yield gzip.GzipFile(fileobj=file)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(f"{path} is a damaged gzip file: {error}.") from None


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


def _marked_encoding(start: bytes) -> str | None:
    if start.startswith(codecs.BOM_UTF8):
        return "utf-8-sig"
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    return "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else None
