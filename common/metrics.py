"""Writes a run's figures to metrics.jsonl and to TensorBoard."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from tensorboardX import SummaryWriter


class MetricsLog:
    """Opens at a checkpoint's step, and forgets the later steps, which are about to be repeated."""

    def __init__(self, run_folder: Path, step: int):
        path = run_folder / "metrics.jsonl"
        if path.exists():
            os.truncate(path, _size_through(path, step))
        self._lines = path.open("a", buffering=1)
        # An absolute path, because tensorboardX reads a prefix such as `gs:` as a service.
        self._board = SummaryWriter(
            str(run_folder.resolve() / "tensorboard"), purge_step=step + 1, flush_secs=10
        )

    def write(self, step: int, split: str, figures: Mapping[str, float]) -> None:
        print(json.dumps({"step": step, "split": split, **figures}), file=self._lines)
        for name, value in figures.items():
            self._board.add_scalar(f"{split}/{name}", value, step)

    def close(self) -> None:
        self._lines.close()
        self._board.close()


def _size_through(path: Path, step: int) -> int:
    size = 0
    with path.open("rb") as lines:
        for line in lines:
            try:
                if not line.endswith(b"\n") or json.loads(line)["step"] > step:
                    break
            except ValueError:  # Torn by a crash.
                break
            size += len(line)
    return size
