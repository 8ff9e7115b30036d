"""Finds input files, and writes files and folders that appear whole or not at all."""

import contextlib
import glob
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from longloom.common.base import remote
from longloom.common.base.cache import cache_folder
from longloom.common.base.errors import UserError, require
from longloom.common.base.text import TextReader

PathLike = str | os.PathLike[str]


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
        commit_folder(staged, target)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def commit_folder(staged: Path, target: Path) -> None:
    """Gives a folder its final name, once all that it holds is on the disk."""
    for file in staged.rglob("*"):
        _sync(file)
    staged.rename(target)
    _sync(target.parent)
    remote.publish(target)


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


def _staged(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
