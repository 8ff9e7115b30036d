"""Finds input files, and writes files and folders that appear whole or not at all."""

import contextlib
import glob
import hashlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from longloom.common.base.buckets import BucketPath, locate, spelled
from longloom.common.base.cache import cache_folder
from longloom.common.base.errors import UserError, require
from longloom.common.base.json_values import parse_json
from longloom.common.base.text import TextReader

PathLike = str | os.PathLike[str]


def find_files(source: PathLike) -> list[Path]:
    """Returns the files that a file name, a folder or a glob stands for, in a fixed order."""
    require(spelled(source), "An input path is empty.")
    path = locate(source)
    if path.is_dir() and isinstance(path, BucketPath):
        files = _visible(path, path.files())
        require(files, f"The folder {source} is empty.")
    elif path.is_dir():
        names = glob.glob("**", root_dir=path, recursive=True)  # noqa: PTH207 (skips hidden files)
        files = [path / name for name in names if not (path / name).is_dir()]
        require(files, f"The folder {source} is empty.")
    else:
        files = [file for file in expand(path) if not file.is_dir()]
        require(files, f"{source} does not exist, as a file, a folder or a glob.")
    return sorted(files)


def expand(path: Path) -> list[Path]:
    """Returns what a glob matches. As far as the path exists, its `[`, `*` and `?` are letters."""
    if path.exists():
        return [path]
    if isinstance(path, BucketPath):
        root = path.parent
        while root != root.parent and not root.exists():
            root = root.parent
        return _visible(root, sorted(root.glob(str(path.relative_to(root)))))
    root = next(folder for folder in path.parents if folder.exists())
    names = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return sorted(root / name for name in names)


def write_atomically(path: Path, data: bytes) -> None:
    with _replacing(path) as staged:
        staged.write_bytes(data)


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    if isinstance(path, BucketPath):
        with uploading(path.parent) as folder:
            yield folder / path.name
        return
    with _staged(path) as staged:
        try:
            yield staged
            _sync(staged)
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)


@contextlib.contextmanager
def new_file(path: PathLike) -> Iterator[Path]:
    """Yields a file to write, which then takes a name that nothing has yet."""
    target = locate(path)
    require(not target.exists(), f"{path} already exists. Remove it, or name another file.")
    with _replacing(target) as staged:
        yield staged


@contextlib.contextmanager
def new_folder(path: PathLike) -> Iterator[Path]:
    """Yields a folder to fill, which then takes the place of `path`: absent, or an empty folder."""
    target = locate(path).resolve()
    require(
        not target.exists() or (target.is_dir() and not any(target.iterdir())),
        f"{path} already exists and is not an empty folder. Remove it, or name another.",
    )
    if isinstance(target, BucketPath):
        with uploading(target) as folder:
            yield folder
        return
    with _staged(target) as staged:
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


@contextlib.contextmanager
def uploading(folder: Path) -> Iterator[Path]:
    """Yields where to add files to a folder. For a bucket that is a passing one on the disk."""
    if not isinstance(folder, BucketPath):
        yield folder
        return
    with tempfile.TemporaryDirectory() as passing:
        yield Path(passing)
        folder.upload(Path(passing))


def remove_folder(folder: Path) -> None:
    """A kill leaves nothing that passes for whole. On a disk it may leave a hidden folder."""
    if isinstance(folder, BucketPath):
        folder.remove()
    elif folder.is_dir():
        shutil.rmtree(folder.rename(_passing_name(folder)), ignore_errors=True)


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
    record = parse_json(TextReader().text(path), path)
    require(isinstance(record, dict), f"{path} must hold a JSON object.")
    return record


def _visible(root: Path, paths: list[Any]) -> list[Path]:
    return [x for x in paths if not any(part[0] == "." for part in x.relative_to(root).parts)]


def _passing_name(path: Path) -> Path:
    """It is short, since `path` may have the longest one."""
    return path.with_name(f".{path.name[:32]}.{uuid.uuid4().hex[:8]}.partial")


@contextlib.contextmanager
def _staged(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = _passing_name(path)
    try:
        yield staged
    except OSError as error:
        if error.filename == str(staged):
            error.filename, error.strerror = str(path), f"cannot be written ({error.strerror})"
        raise


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
