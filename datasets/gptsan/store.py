"""Reads records in any order. One pass checks the files and notes where each record lies."""

import array
import contextlib
import dataclasses
import hashlib
import shutil
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np

from longloom.common.base.buckets import read_range
from longloom.common.base.errors import UserError, require
from longloom.common.base.formats import Format
from longloom.common.base.logs import log
from longloom.common.base.text import open_decompressed
from longloom.datasets.gptsan import tfrecord
from longloom.datasets.gptsan.layout import NO_LABEL, Layout, Record
from longloom.datasets.gptsan.tfrecord import DamageError
from longloom.datasets.store import prepare
from longloom.datasets.store.parts import MANIFEST
from longloom.datasets.store.splits import held_out_groups
from longloom.tokenize.controls import ControlTokenizer

_INDEX = Format("longloom.record_index")
_ENTRY = np.dtype([(name, "=i8") for name in ("file", "offset", "size", "i", "checksum")])
_HELD_OUT_SHARE, _HELD_OUT_TOKENS = 20, 65_536


@dataclasses.dataclass(frozen=True, eq=False)
class Records:
    files: Sequence[Path]
    entries: np.ndarray
    tokenizer: ControlTokenizer
    layout: Layout
    classes: Sequence[str]
    skipped: int
    ours: bool
    """False for files without our manifest, whose feature `i` has no names."""

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, number: int) -> Record:
        file, offset, size, *_ = self.entries[number].tolist()
        data = read_range(self.files[file], offset, offset + size)
        try:
            return _parse(data, self.layout.length, self.tokenizer.vocab_size)
        except DamageError as error:
            raise UserError(f"{self.files[file]}, offset {offset}: {error}.") from None

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.entries[["i", "checksum"]].astype("<i8,<i8").tobytes())
        return f"{len(self)}-{digest.hexdigest()[:12]}"

    def select(self, chosen: np.ndarray) -> Self:
        return dataclasses.replace(self, entries=self.entries[chosen])

    def hold_out(self, source: object) -> tuple[Self, Self]:
        """Returns training and held-out records. Copies of a record share its fate."""
        checksums, group = np.unique(self.entries["checksum"], return_inverse=True)
        wanted = min(len(checksums) // _HELD_OUT_SHARE, -(-_HELD_OUT_TOKENS // self.layout.length))
        if not wanted:
            log.warning(
                f"{source} has too few records to hold some out, so the held-out figures are "
                "those of the training records. Give more text, or --dev."
            )
            return self, self
        held = held_out_groups(np.ones(len(checksums), int), wanted)[group]
        return self.select(~held), self.select(held)


def index_files(
    files: Sequence[Path], tokenizer: ControlTokenizer, length: int | None, skip_damaged: bool
) -> tuple[list[Path], np.ndarray, int, int]:
    """Returns the files to read, their entries, the records' length, and how many were skipped.

    Gzip cannot be read from the middle, so such a file is unpacked into the cache.
    """

    def write(folder: Path) -> None:
        _write_index(folder, files, tokenizer.vocab_size, length, skip_damaged)

    folder = prepare.cached(files, tokenizer, (_INDEX, length, skip_damaged), write)
    found = _INDEX.read(folder / MANIFEST)
    if found["skipped"]:
        log.warning(f"Skipped {found['skipped']:,} damaged record(s). The first: {found['fault']}.")
    unpacked = [folder / str(number) for number in range(len(files))]
    readable = [copy if copy.exists() else file for copy, file in zip(unpacked, files, strict=True)]
    entries = np.load(folder / "entries.npy", mmap_mode="r")
    return readable, entries, found["length"], found["skipped"]


def _write_index(
    folder: Path, files: Sequence[Path], vocab_size: int, length: int | None, skip_damaged: bool
) -> None:
    entries, skipped, first_fault = array.array("q"), 0, None

    def damaged(fault: str) -> None:
        nonlocal skipped, first_fault
        require(skip_damaged, f"{fault}. --skip_damaged passes over such records.")
        skipped, first_fault = skipped + 1, first_fault or fault

    for number, path in enumerate(files):
        readable, fault = _unpacked(path, folder / str(number))
        if fault:
            damaged(fault)
        with readable.open("rb") as stream:
            for offset, data in tfrecord.frames(stream):
                try:
                    record = _parse(data, length, vocab_size)
                except DamageError as error:
                    damaged(f"{path}, offset {offset}: {error}")
                    continue
                length, checksum = len(record.x), zlib.crc32(record.x.data)
                entries.extend([number, offset, len(data), record.i, checksum])
    require(entries, f"{files[0]} holds no sound record, nor does any other input file.")
    np.save(folder / "entries.npy", np.frombuffer(entries, _ENTRY))
    _INDEX.write(folder / MANIFEST, {"length": length, "skipped": skipped, "fault": first_fault})


def _unpacked(path: Path, copy: Path) -> tuple[Path, str | None]:
    """Also says where unpacking failed, if it did."""
    with path.open("rb") as file:
        start = file.read(12)
    # A record of 35,615 bytes starts as gzip does.
    if not start.startswith(b"\x1f\x8b") or tfrecord.is_header(start):
        return path, None
    with copy.open("wb") as output:
        with contextlib.suppress(UserError), open_decompressed(path) as stream:
            shutil.copyfileobj(stream, output, 1 << 12)
            return copy, None
        return copy, f"{path}, offset {output.tell()}: the gzip file is damaged or cut off"


def _parse(data: bytes, length: int | None, vocab_size: int) -> Record:
    features = tfrecord.decode(data)
    length = length or max(len(features.get("x", ())), 4)
    for name, size in zip(Record._fields, (length, length, 1, 1), strict=True):
        found = len(features.get(name, ()))
        if found != size:
            raise DamageError(f"`{name}` has length {found}, not {size}")
    x, y, i, num_input = (features[name] for name in Record._fields)
    if x.min() < 0 or y.min() < NO_LABEL or max(x.max(), y.max()) >= vocab_size:
        raise DamageError(f"an id is outside the vocabulary of {vocab_size} ids")
    if not 0 <= num_input[0] <= length:
        raise DamageError(f"`num_input` is {num_input[0]}, in a record of {length} ids")
    return Record(x, y, int(i[0]), int(num_input[0]))
