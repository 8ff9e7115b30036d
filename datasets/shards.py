"""The stored form of documents: one stream of ids, cut into .npy shards. See docs/data.md."""

import contextlib
import hashlib
import io
import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from longloom.common.base.errors import require
from longloom.common.base.files import Format
from longloom.common.base.logs import log
from longloom.common.base.pickles import load_array
from longloom.tokenize.load import load_tokenizer
from longloom.tokenize.tokenizer import Tokenizer

FORMAT = Format("longloom.documents", 1)
MANIFEST = "manifest.json"
SHARD_TOKENS = 1 << 27
_INDEX = "documents.npy"
_SLICE = 1 << 22


class Encoded(NamedTuple):
    """A part of a document, and the size of the text that it came from."""

    ids: np.ndarray
    text_bytes: int
    ends_document: bool


class _GrowingArray:
    """A one-dimensional .npy file, written as its items come."""

    def __init__(self, path: Path, dtype: np.dtype):
        self._file, self._dtype = path.open("wb"), dtype
        self.size = self._checksum = 0
        self._write_header()

    def append(self, items: np.ndarray) -> None:
        data = items.astype(self._dtype).tobytes()
        self._file.write(data)
        self.size, self._checksum = self.size + len(items), zlib.crc32(data, self._checksum)

    def finish(self) -> dict[str, Any]:
        self._file.seek(0)
        self._write_header()
        self.close()
        return {"file": Path(self._file.name).name, "size": self.size, "crc32": self._checksum}

    def close(self) -> None:
        self._file.close()

    def _write_header(self) -> None:
        """NumPy pads a header, so that it keeps its length as the array grows."""
        header = io.BytesIO()
        fields = {"descr": self._dtype.str, "fortran_order": False, "shape": (self.size,)}
        np.lib.format.write_array_header_1_0(header, fields)
        self._file.write(header.getvalue())


def write_shards(
    parts: Iterable[Encoded], tokenizer: Tokenizer, folder: Path, source: object, shard_tokens: int
) -> None:
    FORMAT.write(folder / MANIFEST, write_stream(parts, tokenizer, folder, source, shard_tokens))


def write_stream(
    parts: Iterable[Encoded], tokenizer: Tokenizer, folder: Path, source: object, shard_tokens: int
) -> dict[str, Any]:
    """Writes each document and an end token, and returns the manifest. Empty ones are counted."""
    dtype = np.dtype("<u2" if tokenizer.vocab_size <= 1 << 16 else "<i4")
    shards: list[dict[str, Any]] = []
    written = start = text_bytes = checksum = empty = 0
    with contextlib.ExitStack() as stack:

        def begin(name: str, dtype: np.dtype) -> _GrowingArray:
            return stack.enter_context(contextlib.closing(_GrowingArray(folder / name, dtype)))

        index, shard = begin(_INDEX, np.dtype("<i8")), begin("tokens-00000.npy", dtype)
        for ids, size, ends_document in parts:
            text_bytes += size
            if ends_document and written == start and not len(ids):
                empty += 1
                continue
            ids = np.append(ids, tokenizer.end_id) if ends_document else ids
            written, checksum = written + len(ids), zlib.crc32(ids.astype(dtype).data, checksum)
            while len(ids) > (room := shard_tokens - shard.size):
                shard.append(ids[:room])
                shards.append(shard.finish())
                shard, ids = begin(f"tokens-{len(shards):05}.npy", dtype), ids[room:]
            shard.append(ids)
            if ends_document:
                index.append(np.array([written, checksum]))
                start, checksum = written, 0
        require(written, f"{source} is empty: it holds no text.")
        documents = index.size // 2
        counts = {"documents": documents, "tokens": written - documents, "bytes": text_bytes}
        files = {"index": index.finish(), "shards": [*shards, shard.finish()]}
    if empty:
        log.info(f"Left out {empty:,} empty document(s) in {source}.")
    tokenizer.save(folder / "tokenizer")
    return {**counts, "empty_documents": empty, **files}


class Shards:
    """A stored dataset, memory-mapped."""

    def __init__(self, folder: Path, kind: Format = FORMAT):
        self.folder = folder
        self.manifest = kind.read(folder / MANIFEST)
        self.tokenizer = load_tokenizer(folder)
        self._entries = [self.manifest["index"], *self.manifest["shards"]]
        self._index, *self._shards = (self._open(entry) for entry in self._entries)
        self._starts = np.cumsum([0, *map(len, self._shards)])
        self.ends, self.checksums = self._index.reshape(-1, 2).T
        """For each document: where it ends in the stream, its end token included, and its CRC."""

    @property
    def fingerprint(self) -> str:
        """Depends on the ids and the documents, not on where or how they are stored."""
        described = json.dumps([self.tokenizer.fingerprint, self.manifest["index"]["crc32"]])
        return f"{self._starts[-1]}-{hashlib.sha256(described.encode()).hexdigest()[:12]}"

    def read(self, start: int, stop: int) -> np.ndarray:
        """Returns a stretch of the stream. Ids are checked here, as JAX would not complain."""
        parts = [np.empty(0, np.int32)]
        while start < stop:
            i = int(np.searchsorted(self._starts, start, side="right")) - 1
            part = self._shards[i][start - self._starts[i] : stop - self._starts[i]]
            self.tokenizer.check(part, self.folder / self._entries[i + 1]["file"])
            parts.append(part)
            start += len(part)
        return np.concatenate(parts, dtype=np.int32, casting="unsafe")

    def verify(self) -> None:
        """Reads everything, and checks the ids and each file's checksum."""
        for entry, array in zip(self._entries, [self._index, *self._shards], strict=True):
            path, checksum = self.folder / entry["file"], 0
            for start in range(0, len(array), _SLICE):
                part = np.ascontiguousarray(array[start : start + _SLICE])
                if array is not self._index:
                    self.tokenizer.check(part, path)
                checksum = zlib.crc32(part.data, checksum)
            require(checksum == entry["crc32"], f"{path} is damaged: its checksum is wrong.")

    def _open(self, entry: dict[str, Any]) -> np.ndarray:
        path = self.folder / entry["file"]
        require(path.is_file(), f"{path} is missing from its dataset.")
        array = load_array(path)
        require(
            array.shape == (entry["size"],) and array.dtype.kind in "iu",
            f"{path} is damaged: it should hold {entry['size']} whole numbers.",
        )
        return np.asarray(array)
