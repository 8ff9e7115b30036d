"""The stored form of documents: one stream of ids, cut into .npy shards. See docs/data.md."""

import contextlib
import hashlib
import io
import json
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from longloom.common.base.buckets import BucketPath
from longloom.common.base.errors import require
from longloom.common.base.formats import Format
from longloom.common.base.logs import log
from longloom.common.base.pickles import load_array
from longloom.datasets.store.parts import MANIFEST, read_manifests
from longloom.datasets.store.streaming import StreamedArray
from longloom.tokenize.load import load_tokenizer
from longloom.tokenize.tokenizer import Tokenizer

FORMAT = Format("longloom.documents")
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
            ids = np.concatenate([ids, [tokenizer.end_id]]) if ends_document else ids
            written, checksum = written + len(ids), zlib.crc32(ids.astype(dtype).data, checksum)
            while shard.size + len(ids) > shard_tokens:
                room = shard_tokens - shard.size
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


class TokenStore:
    """Stored datasets, memory-mapped and laid end to end."""

    def __init__(self, folders: Sequence[Path], kind: Format = FORMAT):
        self.manifests, self.tokenizer = read_manifests(folders, kind), shared_tokenizer(folders)
        self.counts = {
            name: sum(manifest[name] for manifest in self.manifests)
            for name in ("documents", "tokens", "bytes")
        }
        both = list(zip(folders, self.manifests, strict=True))
        self._indices = [_File.open(folder, manifest["index"]) for folder, manifest in both]
        self._shards = [_File.open(folder, x) for folder, own in both for x in own["shards"]]
        self._starts = np.cumsum([0, *(len(shard.array) for shard in self._shards)])
        indices = [index.array[:].reshape(-1, 2) for index in self._indices]
        firsts = np.cumsum([0, *(index[-1, 0] for index in indices[:-1])])
        if len(indices) > 1:
            indices = [
                np.vstack([x + np.array([n, 0]) for x, n in zip(indices, firsts, strict=True)])
            ]
        self.ends, self.checksums = indices[0].T
        """For each document: where it ends in the stream, its end token included, and its CRC."""

    @property
    def fingerprint(self) -> str:
        """Depends on the ids and the documents, not on where they are stored."""
        described = json.dumps([self.tokenizer.fingerprint, *(x.checksum for x in self._indices)])
        return f"{self._starts[-1]}-{hashlib.sha256(described.encode()).hexdigest()[:12]}"

    def read(self, start: int, stop: int) -> np.ndarray:
        """Returns a stretch of the stream. Ids are checked here, as JAX would not complain."""
        parts = [np.empty(0, np.int32)]
        while start < stop:
            i = int(np.searchsorted(self._starts, start, side="right")) - 1
            part = self._shards[i].array[start - self._starts[i] : stop - self._starts[i]]
            self.tokenizer.check(part, self._shards[i].path)
            parts.append(part)
            start += len(part)
        return np.concatenate(parts, dtype=np.int32, casting="unsafe")

    def verify(self) -> None:
        """Reads everything, and checks the ids and each file's checksum."""
        for number, (path, array, expected) in enumerate([*self._shards, *self._indices]):
            checksum = 0
            for start in range(0, len(array), _SLICE):
                part = np.ascontiguousarray(array[start : start + _SLICE])
                if number < len(self._shards):
                    self.tokenizer.check(part, path)
                checksum = zlib.crc32(part.data, checksum)
            require(checksum == expected, f"{path} is damaged: its checksum is wrong.")


def shared_tokenizer(folders: Sequence[Path]) -> Tokenizer:
    def stored(folder: Path) -> list[bytes]:
        return [file.read_bytes() for file in sorted(folder.glob("tokenizer/*"))]

    first = stored(folders[0])
    for folder in folders[1:]:
        if not stored(folder):
            load_tokenizer(folder)  # It says what is missing.
        require(stored(folder) == first, f"{folder} and {folders[0]} have different tokenizers.")
    return load_tokenizer(folders[0])


class _File(NamedTuple):
    path: Path
    array: np.ndarray | StreamedArray
    checksum: int

    @classmethod
    def open(cls, folder: Path, entry: dict[str, Any]) -> "_File":
        path = folder / entry["file"]
        require(path.is_file(), f"{path} is missing from its dataset.")
        array: Any = StreamedArray(path) if isinstance(path, BucketPath) else load_array(path)
        require(
            array.shape == (entry["size"],) and array.dtype.kind in "iu",
            f"{path} is damaged: it should hold {entry['size']} whole numbers.",
        )
        return cls(
            path, array if isinstance(array, StreamedArray) else np.asarray(array), entry["crc32"]
        )
