"""Finds input files, and writes files and folders that appear whole or not at all."""

import contextlib
import glob
import hashlib
import importlib.resources
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from longloom.common.base import remote
from longloom.common.base.cache import cache_folder
from longloom.common.base.errors import UserError, require
from longloom.common.base.text import TextReader

PathLike = str | os.PathLike[str]
_SAMPLED_BYTES = 1 << 20


def find_files(source: PathLike) -> list[Path]:
    """Returns the files that a file name, a folder or a glob stands for, in a fixed order."""
    require(os.fspath(source), "An input path is empty.")
    path = remote.local(source)
    if path.is_dir():
        names = glob.glob("**", root_dir=path, recursive=True)  # noqa: PTH207 (skips hidden files)
        files = [path / name for name in names if not (path / name).is_dir()]
        require(files, f"The folder {source} is empty.")
    elif path.exists():
        files = [path]
    else:
        files = [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207
        files = [file for file in files if not file.is_dir()]
        require(files, f"{source} does not exist, as a file, a folder or a glob.")
    return sorted(files)


def packaged(package: str, name: str) -> Path:
    """Returns a file or folder that ships with a package, in Bazel's runfiles or installed."""
    return Path(str(importlib.resources.files(package) / name))


def write_atomically(path: Path, data: bytes) -> None:
    staged = _staged(path)
    try:
        staged.write_bytes(data)
        _sync(staged)
        staged.replace(path)
        remote.publish(path)
    finally:
        staged.unlink(missing_ok=True)


@contextlib.contextmanager
def new_folder(path: PathLike) -> Iterator[Path]:
    """Yields a folder to fill, which then takes the place of `path`: absent, or an empty folder."""
    target = remote.local(path).resolve()
    require(
        not target.exists() or (target.is_dir() and not any(target.iterdir())),
        f"{path} already exists and is not an empty folder. Remove it, or name another.",
    )
    staged = _staged(target)
    staged.mkdir()
    try:
        yield staged
        for file in staged.rglob("*"):
            _sync(file)
        staged.rename(target)
        _sync(target.parent)
        remote.publish(target)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def cached_folder(kind: str, identity: object, write: Callable[[Path], object]) -> Path:
    """Returns the folder that `write` has filled, now or earlier, for the same identity."""
    folder = cache_folder(kind) / hashlib.sha256(repr(identity).encode()).hexdigest()[:20]
    if not any(folder.glob("*")):
        try:
            with new_folder(folder) as staged:
                write(staged)
        except (OSError, UserError):
            if not any(folder.glob("*")):  # Else another process has just made it.
                raise
    return folder


def read_json(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(TextReader().text(path))
    except UserError:
        raise
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None
    require(isinstance(record, dict), f"{path} must hold a JSON object.")
    return record


def fingerprint(files: list[Path]) -> str:
    """Both ends of each file tell models apart, without reading gigabytes."""
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(file.read(_SAMPLED_BYTES))
            file.seek(max(0, path.stat().st_size - _SAMPLED_BYTES))
            digest.update(file.read())
    return digest.hexdigest()[:12]


class Format(NamedTuple):
    """A kind of JSON file that we store, and the version of it that this release writes."""

    name: str
    version: int

    def write(self, path: Path, record: Mapping[str, Any]) -> None:
        record = {"format": self.name, "format_version": self.version, **record}
        write_atomically(path, json.dumps(record, indent=2).encode() + b"\n")

    def read(self, path: Path) -> dict[str, Any]:
        record = read_json(path)
        require(record.get("format") == self.name, f"{path} is not a {self.name} file.")
        require(
            record.get("format_version") == self.version,
            f"{path} has format version {record.get('format_version')}, and this release reads "
            f"version {self.version}. Upgrade Longloom.",
        )
        return record


def _staged(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
