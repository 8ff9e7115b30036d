"""Paths in a bucket, such as gs://NAME/PATH, which are read and written in place through fsspec."""

import atexit
import contextlib
import dataclasses
import errno
import fnmatch
import functools
import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self, cast

from longloom.common.base.errors import require
from longloom.common.base.logs import ThrottledLog

_URL = re.compile(r"(gs|s3|az)://(.+)", re.DOTALL)
# A bucket cannot rename a folder. These make one count as whole, so they come last and go first.
_SEALS = ("checksums.json", "manifest.json", "run.json")
_BLOCK_BYTES = 1 << 23


class Status(NamedTuple):
    st_size: int
    version: str
    """It changes whenever the file does."""


@dataclasses.dataclass(frozen=True, order=True)
class BucketPath:
    """What we use of `pathlib.Path`. It is no `os.PathLike`, so nothing takes it for local."""

    protocol: str
    key: PurePosixPath

    def __str__(self) -> str:
        return f"{self.protocol}://{self.key}"

    def __truediv__(self, name: str | PurePosixPath) -> Self:
        return dataclasses.replace(self, key=self.key / name)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def suffix(self) -> str:
        return self.key.suffix

    @property
    def parent(self) -> Self:
        return dataclasses.replace(self, key=self.key.parent) if self.key.parent.name else self

    def with_name(self, name: str) -> Self:
        return self.parent / name

    def relative_to(self, other: Self) -> PurePosixPath:
        return self.key.relative_to(other.key)

    def resolve(self) -> Self:
        return self

    absolute = resolve

    def exists(self) -> bool:
        return self._kind() is not None

    def is_file(self) -> bool:
        return self._kind() == "file"

    def is_dir(self) -> bool:
        return self._kind() not in (None, "file")

    def stat(self) -> Status:
        info = self._call("info")
        return Status(info["size"], str(info.get("ETag") or info.get("etag") or info))

    def iterdir(self) -> Iterator[Self]:
        with contextlib.suppress(FileNotFoundError):
            keys = {PurePosixPath(name) for name in self._call("ls", detail=False)}
            yield from (self / key.name for key in sorted(keys) if key.parent == self.key)

    def files(self) -> list[Self]:
        """Returns all that lie below it, from one listing."""
        keys = (PurePosixPath(name) for name in self._call("find") if not name.endswith("/"))
        return sorted(dataclasses.replace(self, key=key) for key in keys if self.key in key.parents)

    def glob(self, pattern: str) -> Iterator[Self]:
        """Lists only the folders that the pattern leads through."""
        first, _, rest = pattern.rstrip("/").partition("/")
        if first == "**":
            below = ((file, file.relative_to(self)) for file in self.files())
            yield from (file for file, own in below if own.match(rest or "*"))
            return
        for child in self.iterdir():
            if fnmatch.fnmatchcase(child.name, first):
                yield from child.glob(rest) if rest else [child]

    def open(self, mode: str) -> io.BufferedReader:
        assert mode == "rb"
        return io.BufferedReader(_Reader(self), _BLOCK_BYTES)

    def read_bytes(self, start: int | None = None, stop: int | None = None) -> bytes:
        return self._call("cat_file", start=start, end=stop)

    def write_bytes(self, data: bytes) -> None:
        """A file appears whole or not at all."""
        self._call("pipe_file", data)

    def unlink(self, missing_ok: bool = True) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._call("rm_file")

    def remove(self) -> None:
        for file in reversed(_seals_last(self.files())):
            file.unlink()

    def rename(self, target: Self) -> None:
        for file in _seals_last(self.files()):
            file._call("cp_file", str((target / file.relative_to(self)).key))
        self.remove()

    def upload(self, folder: Path) -> None:
        """Copies a local folder's files into this one."""
        for file in _seals_last([path for path in folder.rglob("*") if path.is_file()]):
            target = self / file.relative_to(folder).as_posix()
            with _reaching(target):
                _file_system(self.protocol).put_file(str(file), str(target.key))

    def download(self, target: Path) -> None:
        progress = ThrottledLog()
        for file in [self] if self.is_file() else self.files():
            require(".." not in file.key.parts, f"{file}: a path in a bucket cannot hold `..`.")
            progress.tell(f"Fetching {file}.")
            copy = target / file.relative_to(self)
            copy.parent.mkdir(parents=True, exist_ok=True)
            file._call("get_file", str(copy))

    def _kind(self) -> str | None:
        try:
            return self._call("info")["type"]
        except FileNotFoundError:
            return None

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        with _reaching(self):
            return getattr(_file_system(self.protocol), method)(
                str(self.key), *arguments, **options
            )


def locate(path: Any) -> Path:
    """Returns the place that a user has named. Callers take a bucket's path for a `Path` too."""
    text = spelled(path)
    found = _URL.fullmatch(text)
    if not found:
        require("://" not in text, f"{text}: only gs://, s3:// and az:// are known.")
        return Path(os.path.expanduser(text))  # noqa: PTH111 (`~$a.txt` is a name too)
    require(".." not in found[2].split("/"), f"{text}: a path in a bucket cannot hold `..`.")
    return cast(Path, BucketPath(found[1], PurePosixPath(found[2])))


def spelled(path: Any) -> str:
    return str(path) if isinstance(path, BucketPath) else os.fspath(path)


def read_range(path: Path, start: int, stop: int) -> bytes:
    if isinstance(path, BucketPath):
        return path.read_bytes(start, stop)
    with path.open("rb") as file:
        file.seek(start)
        return file.read(stop - start)


@contextlib.contextmanager
def on_disk(path: Path) -> Iterator[Path]:
    """For a library that reads only local files: a bucket's are copied, for so long."""
    if not isinstance(path, BucketPath):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        path.download(Path(folder, path.name))
        yield Path(folder, path.name)


def downloaded(path: Path) -> Path:
    """The same, for as long as the process lives."""
    return _downloaded(path) if isinstance(path, BucketPath) else path


@functools.cache
def _downloaded(path: BucketPath) -> Path:
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    path.download(Path(folder, path.name))
    return Path(folder, path.name)


class _Reader(io.RawIOBase):
    def __init__(self, path: BucketPath):
        self._path, self._size, self._position = path, path.stat().st_size, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        stop = min(self._position + len(buffer), self._size)
        data = self._path.read_bytes(self._position, stop) if self._position < stop else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        rest = bytearray(max(0, self._size - self._position))
        return bytes(rest[: self.readinto(rest)])


def _seals_last(files: list[Any]) -> list[Any]:
    return sorted(files, key=lambda file: (file.name in _SEALS, -str(file).count("/")))


@functools.cache
def _file_system(protocol: str) -> Any:
    import fsspec  # Most tools never need it.

    return fsspec.filesystem(protocol, use_listings_cache=False)


@contextlib.contextmanager
def _reaching(path: BucketPath) -> Iterator[None]:
    """Each driver has errors of its own. They become the `OSError` that a disk would raise."""
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path)) from None
    except ImportError:
        advice = f"it needs a driver. In Longloom's folder, run: pip install '.[{path.protocol}]'"
        raise OSError(errno.ENOTSUP, advice, str(path)) from None
    except Exception as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise OSError(errno.EIO, f"cannot be reached ({reason})", str(path)) from None
