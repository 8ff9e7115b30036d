"""Paths in a bucket, such as gs://NAME/PATH, reached through etils.epath.

Readers need memory maps and writers need locks and renames, which buckets lack. So such a path
stands for its mirror in the cache: brought up to date when first named, and copied back as written.
"""

import contextlib
import fcntl
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from longloom.common.base.cache import cache_folder
from longloom.common.base.errors import UserError, require
from longloom.common.base.logs import ThrottledLog

_URL = re.compile(r"(gs|s3|az)://(.+)")
# These make a folder count as whole, so they are copied last.
_LAST = ("checksums.json", "manifest.json", "run.json")
_mirrors: set[Path] = set()


def local(path: str | os.PathLike[str]) -> Path:
    """Returns the place on this machine for a path that a user gave."""
    found = _URL.fullmatch(os.fspath(path))
    if not found:
        require("://" not in os.fspath(path), f"{path}: only gs://, s3:// and az:// are known.")
        return Path(os.path.expanduser(path))  # noqa: PTH111 (`~$a.txt` is a name too)
    require(".." not in found[2].split("/"), f"{path}: a path in a bucket cannot hold `..`.")
    root = cache_folder("mirrors").resolve()
    _mirrors.add(root)
    fixed = re.sub(r"/[^/]*[*?[].*", "", found[2])  # A glob needs the folder above its pattern.
    _fetch(root / found[1] / fixed)
    return root / found[1] / found[2]


def publish(path: Path) -> None:
    """Copies a file or a folder to its bucket, if it lies in a mirror and is in its final place."""
    if not _url(path):
        return
    files = [file for file in [path, *path.rglob("*")] if file.is_file() and _url(file)]
    for file in sorted(files, key=lambda file: (file.name in _LAST, -len(file.parts))):
        with _reaching(file) as there:
            there.parent.mkdir(parents=True, exist_ok=True)
            _open(str(file)).copy(there, overwrite=True)
            written = there.stat().mtime
            os.utime(file, (written, written))


def withdraw(folder: Path) -> None:
    if _url(folder):
        with _reaching(folder) as there:
            there.rmtree(missing_ok=True)


@functools.cache
def _fetch(mirror: Path) -> None:
    with _reaching(mirror) as there, contextlib.ExitStack() as stack:
        mirror.parent.mkdir(parents=True, exist_ok=True)
        turn = stack.enter_context((mirror.parent / ".fetching.partial").open("w"))
        fcntl.flock(turn, fcntl.LOCK_EX)
        if _in_use(mirror):
            return
        wanted, progress = dict(_files(there, mirror)), ThrottledLog()
        for file, source in wanted.items():
            status = source.stat()
            known = file.is_file() and (file.stat().st_size, int(file.stat().st_mtime))
            if known != (status.length, int(status.mtime)):
                progress.tell(f"Fetching {source}.")
                file.parent.mkdir(parents=True, exist_ok=True)
                source.copy(str(file), overwrite=True)
                os.utime(file, (status.mtime, status.mtime))
        for path in sorted([mirror, *mirror.rglob("*")], reverse=True):
            if path not in wanted and _url(path):
                with contextlib.suppress(OSError):  # A folder stays if it holds anything.
                    path.rmdir() if path.is_dir() else path.unlink()


def _files(there: Any, mirror: Path) -> Iterator[tuple[Path, Any]]:
    if there.is_dir():
        for child in there.iterdir():
            yield from _files(child, mirror / child.name)
    elif there.exists():
        yield mirror, there


def _in_use(mirror: Path) -> bool:
    """A trainer on this machine has locked its run folder, whose mirror is then the newer."""
    if not mirror.is_dir():
        return False
    descriptor = os.open(mirror, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def _url(path: Path) -> str | None:
    for root in _mirrors:
        if path.is_relative_to(root) and not any(x.endswith(".partial") for x in path.parts):
            return str(path.relative_to(root)).replace("/", "://", 1)
    return None


def _open(path: str) -> Any:
    from etils import epath  # Most tools never need it.

    return epath.Path(path)


@contextlib.contextmanager
def _reaching(path: Path) -> Iterator[Any]:
    url = _url(path) or ""
    try:
        yield _open(url)
    except Exception as error:  # Each driver has errors of its own.
        raise UserError(
            f"Cannot reach {url}: {str(error).strip().partition(chr(10))[0]} It needs a driver, "
            "such as `pip install gcsfs`, and credentials."
        ) from None
