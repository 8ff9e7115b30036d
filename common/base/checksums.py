"""Seals a folder with the checksum of each of its files, so that any later damage shows."""

import errno
import functools
import hashlib
import json
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path

from longloom.common.base.buckets import BucketPath
from longloom.common.base.files import write_atomically

SEAL = "checksums.json"
_BLOCK_BYTES = 1 << 22


def seal(folder: Path, known: Mapping[str, int] = {}) -> None:
    """`known` are the checksums of files that another process has written."""
    _write(folder, {**known, **of_files(folder, known)})


def of_files(folder: Path, except_for: Collection[str] = ()) -> dict[str, int]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and path.name != SEAL)
    names = (str(path.relative_to(folder)) for path in files)
    return {name: _checksum(folder / name) for name in names if name not in except_for}


def unseal(folder: Path, prefix: str) -> None:
    """Lets the files whose names start with `prefix` go, without that counting as damage."""
    sums = json.loads((folder / SEAL).read_bytes())
    _write(folder, {name: x for name, x in sums.items() if not name.startswith(prefix)})


def _write(folder: Path, sums: Mapping[str, int]) -> None:
    write_atomically(folder / SEAL, json.dumps(sums, indent=0).encode())


def find_damage(folder: Path, prefix: str = "") -> str | None:
    """Checks the files whose names start with `prefix`, and describes the first fault."""
    try:
        sums = dict(json.loads((folder / SEAL).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        if isinstance(folder, BucketPath) and getattr(error, "errno", None) == errno.EIO:
            raise  # What cannot be reached just now is not damaged.
        sums = {}
    for name, expected in sums.items():
        if name.startswith(prefix) and not (folder / name).is_file():
            return f"{name} is missing"
        if name.startswith(prefix) and _checksum(folder / name) != expected:
            return f"{name} has a wrong checksum"
    return None if sums else f"{SEAL} is missing or unreadable"


class Fingerprint:
    """Tells some files from any others. They are read when it is first needed."""

    def __init__(self, files: list[Path]):
        self._files = files

    @functools.cached_property
    def whole(self) -> str:
        digest = hashlib.sha256()
        for path in self._files:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:12]

    @property
    def of_ends(self) -> str:
        """Covers the first and last MiB of each file. Older runs have stored this one."""
        digest = hashlib.sha256()
        for path in self._files:
            with path.open("rb") as file:
                digest.update(file.read(1 << 20))
                file.seek(max(0, path.stat().st_size - (1 << 20)))
                digest.update(file.read())
        return digest.hexdigest()[:12]


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum
