"""Writes a run's figures to metrics.jsonl and to TensorBoard."""

import contextlib
import json
import os
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboardX import SummaryWriter

from longloom.common.parameters import Parameters

_FILE = "metrics.jsonl"


class MetricsLog:
    """Opens at a checkpoint's step, and forgets the later steps, which are about to be repeated."""

    def __init__(self, run_folder: Path, step: int):
        path = run_folder / _FILE
        if path.exists():
            os.truncate(path, sum(size for row, size in _whole_lines(path) if row["step"] <= step))
        self._lines = path.open("a", buffering=1)
        # An absolute path, because tensorboardX reads a prefix such as `gs:` as a service.
        self._board = SummaryWriter(
            str(run_folder.resolve() / "tensorboard"), purge_step=step + 1, flush_secs=10
        )

    def write(self, step: int, split: str, figures: Mapping[str, float | str]) -> None:
        """Texts go to TensorBoard alone, indented so that it does not read them as Markdown."""
        numbers = {name: value for name, value in figures.items() if not isinstance(value, str)}
        print(json.dumps({"step": step, "split": split, **numbers}), file=self._lines)
        for name, value in figures.items():
            if isinstance(value, str):
                self._board.add_text(f"{split}/{name}", textwrap.indent(value, "    "), step)
            else:
                self._board.add_scalar(f"{split}/{name}", value, step)

    def describe_weights(self, step: int, parameters: Parameters) -> None:
        for name, weights in parameters.items():
            self._board.add_scalar(f"mean/{name}", np.asarray(weights).mean(), step)
            self._board.add_scalar(f"deviation/{name}", np.asarray(weights).std(), step)

    def close(self) -> None:
        self._lines.close()
        self._board.close()


def read_metrics(run_folder: Path) -> list[dict[str, Any]]:
    return [row for row, _ in _whole_lines(run_folder / _FILE)]


def _whole_lines(path: Path) -> Iterator[tuple[dict[str, Any], int]]:
    """Yields each row and its size, up to a line that a crash has torn."""
    with contextlib.suppress(FileNotFoundError, ValueError), path.open("rb") as lines:
        for line in lines:
            if line.endswith(b"\n"):
                yield json.loads(line), len(line)
