"""A tree of source files as an input: all of its text, whatever the files are called."""

import dataclasses
import fnmatch
from collections.abc import Iterator, Sequence
from pathlib import Path

from longloom.common.base.buckets import BucketPath, locate, spelled
from longloom.common.base.errors import UserError, require
from longloom.common.base.files import PathLike, expand
from longloom.common.base.flags import Flag
from longloom.common.base.logs import log
from longloom.common.base.text import TextReader

INCLUDE_FLAG = Flag(
    "include", list, "Read folders as source trees: the files that match, such as '*.py'.", []
)


@dataclasses.dataclass(frozen=True)
class SourceTree:
    """Stands where a path does. `path` is a folder, or a glob of them."""

    path: PathLike
    include: Sequence[str] = ("*",)
    """Patterns for a file's name, or for its path within the folder."""

    def __fspath__(self) -> str:
        return spelled(self.path)

    def __str__(self) -> str:
        return spelled(self.path)

    def files(self, encoding: str) -> list[list[Path]]:
        """Returns the text files of each folder, and says what was left out."""
        roots = expand(locate(self.path))
        require(roots, f"{self} does not exist, as a file, a folder or a glob.")
        left: dict[str, list[Path]] = {_HIDDEN: [], _UNMATCHED: [], _BINARY: []}
        found = [self._walk(root, TextReader(encoding), left) for root in roots]
        counts = [f"{len(x):,} {kind} (such as {x[0]})" for kind, x in left.items() if x]
        left_out = f" Left out: {'; '.join(counts)}." if counts else ""
        require(any(found), f"{self} holds no text file to read.{left_out}")
        log.info(f"Reading {sum(map(len, found)):,} file(s) of {self}.{left_out}")
        return [files for files in found if files]

    def _walk(self, root: Path, reader: TextReader, left: dict[str, list[Path]]) -> list[Path]:
        if not root.is_dir():
            return [root]
        files = []
        for path in _visible_files(root, left[_HIDDEN]):
            if not self._matches(path.relative_to(root)):
                left[_UNMATCHED].append(path)
            elif _is_text(path, reader):
                files.append(path)
            else:
                left[_BINARY].append(path)
        return files

    def _matches(self, path: Path) -> bool:
        return any(fnmatch.filter([path.name, path.as_posix()], x) for x in self.include)


_HIDDEN = "hidden file(s) or folder(s)"
_UNMATCHED = "that no --include matches"
_BINARY = "that are binary, or not in --encoding"


def included(source: PathLike | None, patterns: Sequence[str]) -> PathLike | None:
    """Applies `--include` to a flag's path."""
    return SourceTree(source, patterns) if source and patterns else source


def _visible_files(folder: Path, hidden: list[Path]) -> Iterator[Path]:
    """A folder's own files come before those of its sub-folders. No link to one is followed."""
    folders = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            hidden.append(path)
        elif not path.is_dir():
            yield path
        elif isinstance(path, BucketPath) or not path.is_symlink():
            folders.append(path)
    for path in folders:
        yield from _visible_files(path, hidden)


def _is_text(path: Path, reader: TextReader) -> bool:
    try:
        return path.is_file() and not any(b"\0" in block for block in reader.blocks(path))
    except UserError:
        return False
