"""A tree of source files as an input: all of its text, whatever the files are called."""

import dataclasses
import fnmatch
import os
from collections.abc import Sequence
from pathlib import Path

from longloom.common.base.errors import UserError, require
from longloom.common.base.files import PathLike, expand
from longloom.common.base.flags import Flag
from longloom.common.base.logs import log
from longloom.common.base.remote import local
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
        return os.fspath(self.path)

    def __str__(self) -> str:
        return os.fspath(self.path)

    def files(self, encoding: str) -> list[list[Path]]:
        """Returns the text files of each folder, and says what was left out."""
        roots = expand(local(self.path))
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
        for folder, folders, names in os.walk(root):
            left[_HIDDEN] += [Path(folder, x) for x in folders + names if x.startswith(".")]
            folders[:] = sorted(x for x in folders if not x.startswith("."))
            for path in sorted(Path(folder, x) for x in names if not x.startswith(".")):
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


def _is_text(path: Path, reader: TextReader) -> bool:
    try:
        return path.is_file() and not any(b"\0" in block for block in reader.blocks(path))
    except UserError:
        return False
