"""The part of a checkpoint that a process other than the first writes, and how it is handed over.

The process leaves its part's checksums in a folder beside the checkpoints. The first process waits
for all of those, and then seals the whole.
"""

import json
import math
import time
from collections.abc import Mapping
from pathlib import Path

import jax

from longloom.common.base import checksums
from longloom.common.base.buckets import BucketPath
from longloom.common.base.files import new_folder, remove_folder, uploading
from longloom.common.runs import stored_arrays
from longloom.common.runs.stored_arrays import Arrays

_POLL_SECONDS = 0.2
_GRACE_SECONDS = 60


def write_part(checkpoint: Path, trees: Mapping[str, Arrays]) -> None:
    with new_folder(_part(checkpoint, jax.process_index())) as staged:
        # In a bucket, its files go straight to their last place.
        with uploading(checkpoint if isinstance(checkpoint, BucketPath) else staged) as folder:
            for name, arrays in trees.items():
                stored_arrays.write_arrays(folder / f"{name}-{jax.process_index()}", arrays)
            stored_arrays.forget_paths(folder)
            sums = checksums.of_files(folder)
        (staged / checksums.SEAL).write_text(json.dumps(sums))


class Collector:
    def __init__(self) -> None:
        self._deadline = math.inf

    def give_up_soon(self) -> None:
        """Training has ended in an error, so some part may never come."""
        self._deadline = min(self._deadline, time.monotonic() + _GRACE_SECONDS)

    def give_up(self) -> None:
        self._deadline = -math.inf

    def collect(self, checkpoint: Path, staged: Path) -> dict[str, int]:
        """Moves the other processes' files into `staged`, and returns their checksums."""
        sums: dict[str, int] = {}
        for process in range(1, jax.process_count()):
            part = _part(checkpoint, process)
            while part not in checkpoint.parent.iterdir():  # NFS refreshes what is listed.
                if time.monotonic() > self._deadline:
                    raise OSError(f"process {process} has not written its part")
                time.sleep(_POLL_SECONDS)
            sums |= json.loads((part / checksums.SEAL).read_bytes())
            for tree in part.iterdir():
                if tree.name != checksums.SEAL:
                    tree.rename(staged / tree.name)
            remove_folder(part)
        return sums


def _part(checkpoint: Path, process: int) -> Path:
    return checkpoint.with_name(f".{checkpoint.name}.process-{process}")
