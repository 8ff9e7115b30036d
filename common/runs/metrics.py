"""Writes a run's metrics to metrics.jsonl and to TensorBoard, and its texts to samples.jsonl."""

import contextlib
import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from longloom.common.base.buckets import BucketPath
from longloom.common.base.errors import UserError
from longloom.common.base.formats import Format
from longloom.common.nn.parameters import Parameters

METRICS_FILE, SAMPLES_FILE, _BOARD = "metrics.jsonl", "samples.jsonl", "tensorboard"
ANSWERS, ANSWERS_FILE = Format("longloom.answers"), "answers.json"
"""What a model that answers questions was asked when its training ended."""


class MetricsLog:
    """Opens at a checkpoint's step, and forgets the later steps, which are about to be repeated."""

    def __init__(self, run_folder: Path, step: int):
        from longloom.common.runs.board import Board  # It would slow the start of every tool.

        self._run = self.folder = run_folder.resolve()
        """Where the files grow. A bucket cannot append, so it gets copies."""
        if isinstance(run_folder, BucketPath):
            self.folder = Path(tempfile.mkdtemp())
        for name in (name for name in (METRICS_FILE, SAMPLES_FILE) if (run_folder / name).exists()):
            if isinstance(run_folder, BucketPath):
                (run_folder / name).download(self.folder / name)
            lines = _whole_lines(self.folder / name)
            os.truncate(self.folder / name, sum(size for row, size in lines if row["step"] <= step))
        with self._explained():
            self._board = Board(self.folder / _BOARD, step)

    def write(self, step: int, split: str, metrics: Mapping[str, float | str]) -> None:
        """A metric that is not finite is null."""
        texts = {name: value for name, value in metrics.items() if isinstance(value, str)}
        numbers = {name: value for name, value in metrics.items() if not isinstance(value, str)}
        with self._explained():
            finite = {name: x if math.isfinite(x) else None for name, x in numbers.items()}
            _append(self.folder / METRICS_FILE, {"step": step, "split": split, **finite})
            for name, value in numbers.items():
                self._board.add_scalar(step, f"{split}/{name}", value)
            for name, text in texts.items():
                add_sample(self.folder, step, name, text)
                self._board.add_text(step, f"{split}/{name}", text)
            self._board.flush()

    def describe_weights(self, step: int, parameters: Parameters) -> None:
        with self._explained(), np.errstate(all="ignore"):
            for name, weights in parameters.items():
                for statistic, measure in (("mean", np.mean), ("deviation", np.std)):
                    value = measure(np.asarray(weights))
                    self._board.add_scalar(step, f"{statistic}/{name}", value)

    def publish(self) -> None:
        if isinstance(self._run, BucketPath):
            self._board.flush()
            self._run.upload(self.folder)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.publish()
        with contextlib.suppress(OSError):
            self._board.close()
        if self.folder != self._run:
            shutil.rmtree(self.folder, ignore_errors=True)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(
                f"Cannot write the metrics to {self.folder}: {error.strerror}. The checkpoints "
                "are whole. Make room, and the same command resumes."
            ) from None


def add_sample(run_folder: Path, step: int, name: str, text: str) -> None:
    _append(run_folder / SAMPLES_FILE, {"step": step, "name": name, "text": text})


def _append(path: Path, row: Mapping[str, Any]) -> None:
    line = json.dumps(row).encode() + b"\n"
    if isinstance(path, BucketPath):
        path.write_bytes(path.read_bytes() + line if path.exists() else line)
        return
    with path.open("ab") as lines:
        lines.write(line)


def read_rows(path: Path) -> list[dict[str, Any]]:
    return [row for row, _ in _whole_lines(path)]


def _whole_lines(path: Path) -> Iterator[tuple[dict[str, Any], int]]:
    """Yields each row and its size, up to a line that a crash has torn."""
    with contextlib.suppress(FileNotFoundError, ValueError), path.open("rb") as lines:
        for line in lines:
            if line.endswith(b"\n"):
                yield json.loads(line), len(line)
