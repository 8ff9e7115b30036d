"""Writes checkpoints from one process or several. Each appears whole and sealed, or not at all."""

import contextlib
import dataclasses
import json
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from longloom.common.base import checksums
from longloom.common.base.buckets import BucketPath
from longloom.common.base.errors import UserError, require
from longloom.common.base.files import commit_folder, new_folder, remove_folder
from longloom.common.nn.parameters import Parameters
from longloom.common.parallel import processes
from longloom.common.parallel.compiling import release_freed_memory
from longloom.common.runs import handover, pieces, stored_arrays
from longloom.common.runs.checkpoints import (
    NEEDS_FROZEN,
    POSITION,
    Checkpoints,
    Position,
    by_name,
    find_incomplete,
)

_MOST_COPIED_BYTES = 1 << 28


class Saver:
    def __init__(self, stored: Checkpoints):
        self._stored = stored
        self._saving, self._collector = contextlib.ExitStack(), handover.Collector()
        self.keep(2, None)

    def keep(self, last: int, hours: float | None) -> None:
        """Besides the best, the last few stay, and the first after each period of training."""
        self._kept, self._period = last, 3600 * (hours or math.inf)

    def save(
        self,
        position: Position,
        parameters: Parameters,
        training_state: Any = None,
        frozen: Parameters | None = None,
    ) -> None:
        """Returns once the arrays are copied. They are written while training goes on.

        Each process writes what it holds. Much state on the CPU is written at once instead, since
        a copy would double its memory. `frozen` are more parameters, which never change and so are
        stored once for all steps.
        """
        self.wait()
        trees = {"parameters": parameters, "training": by_name(training_state)}
        trees = {name: pieces.own_pieces(arrays) for name, arrays in trees.items()}
        on_host = sum(x.nbytes for x in jax.tree.leaves(trees) if _is_on_host(x))
        in_place = on_host > _MOST_COPIED_BYTES
        trees = jax.tree.map(lambda x: np.asarray(x) if in_place else _copied(x), trees)
        with processes.together():
            _require_finite(trees["parameters"], position)
        trees = {name: arrays for name, arrays in trees.items() if arrays}
        with processes.together(), self._explaining_failure():
            self._saving.callback(release_freed_memory)
            if processes.leads():
                self._begin_saving(dataclasses.replace(position), trees, frozen)
            else:
                writer = self._saving.enter_context(ThreadPoolExecutor(1))
                part = writer.submit(handover.write_part, self._stored.path(position.step), trees)
                self._saving.callback(part.result)
        if processes.any_of(in_place):
            self.wait()

    def wait(self) -> None:
        """Every process calls it, as it does `save`."""
        try:
            with processes.together(), self._explaining_failure():
                if not processes.leads():
                    self._saving.close()
        except UserError:
            self._collector.give_up()
            with contextlib.suppress(UserError):
                self.close()
            raise
        with processes.together(), self._explaining_failure():
            self._saving.close()

    def close(self) -> None:
        """Waits for this process's own writing, and for the others' only a little."""
        self._collector.give_up_soon()
        with self._explaining_failure():
            self._saving.close()

    def write(self, position: Position, parts: Iterable[Parameters], training: Any = None) -> None:
        """Writes the first checkpoint in parts, so that an import needs little memory."""
        staged = self._stored.folder / f".{position.step}.partial"
        with self._explaining_failure():
            staged.mkdir(parents=True)
            for number, part in enumerate(parts):
                _require_finite(part, position)
                name = f"parameters-{number}" if number else "parameters"
                stored_arrays.write_arrays(staged / name, part)
            if training is not None:
                stored_arrays.write_arrays(staged / "training", by_name(training))
            self._commit(position, False, {}, staged)

    def _begin_saving(self, at: Position, trees: dict[str, Any], frozen: Parameters | None) -> None:
        if frozen and not any(
            (self._stored.path(x) / NEEDS_FROZEN).exists() for x in self._stored.steps()
        ):
            self._write_frozen(frozen)
        folder, kept = self._stored.folder, self._worth_keeping(at)
        if isinstance(folder, BucketPath):
            folder = Path(self._saving.enter_context(tempfile.TemporaryDirectory()))

        def commit(staged: Path) -> None:
            others = self._collector.collect(self._stored.path(at.step), staged)
            self._commit(at, bool(frozen), others, staged)
            if isinstance(
                self._stored.folder, BucketPath
            ):  # Orbax has seen only the passing folder.
                for step in set(self._stored.steps()[: -self._kept]) - kept:
                    remove_folder(self._stored.path(step))

        self._saving.enter_context(
            stored_arrays.saving_step(
                folder, at.step, trees, commit=commit, keep_last=self._kept, keep=kept
            )
        )

    def _write_frozen(self, frozen: Parameters) -> None:
        for stale in [self._stored.frozen, *self._stored.frozen.parent.glob(".frozen.*")]:
            remove_folder(stale)
        with new_folder(self._stored.frozen) as staged:
            stored_arrays.write_arrays(staged / "parameters", jax.tree.map(np.asarray, frozen))
            stored_arrays.forget_paths(staged)
            checksums.seal(staged)

    def _commit(
        self, position: Position, needs_frozen: bool, others: dict[str, int], staged: Path
    ) -> None:
        if fault := find_incomplete(staged):
            raise OSError(fault)
        if needs_frozen:
            (staged / NEEDS_FROZEN).touch()
        (staged / POSITION).write_text(json.dumps(dataclasses.asdict(position)))
        stored_arrays.forget_paths(staged)
        checksums.seal(staged, others)
        target = self._stored.path(position.step)
        if isinstance(target, BucketPath):
            target.upload(staged)
            shutil.rmtree(staged)
            staged.with_name(target.name).mkdir()
        else:
            commit_folder(staged, target)

    def _worth_keeping(self, newest: Position) -> set[int]:
        kept, period = {newest.best_step or 0}, 0.0
        for at in [*self._stored.positions(), newest]:
            if at.seconds // self._period > period:
                kept.add(at.step)
            period = at.seconds // self._period
        return kept

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # TensorStore and Orbax raise many kinds, bare Exception too.
            if processes.leads():
                with contextlib.suppress(OSError):
                    self._stored.remove_unfinished()
            raise UserError(
                f"Cannot write a checkpoint to {self._stored.folder}: {_reason(error)}. The "
                "earlier ones are whole. Make room, and the same command resumes."
            ) from None


def _require_finite(parameters: Parameters, position: Position) -> None:
    require(
        all(np.isfinite(array).all() for array in parameters.values()),
        f"The weights at step {position.step} are not finite, and were not saved.",
    )


def _copied(array: Any) -> np.ndarray:
    """An array from an accelerator is a copy already."""
    return np.array(array) if _is_on_host(array) else np.asarray(array)


def _reason(error: Exception) -> str:
    text = str(error.__cause__ or error)
    if code := re.search(r"(?:Errno |OS error |os_error_code=')(\d+)", text):
        return os.strerror(int(code[1]))
    return text.partition("\n")[0][:200]


def _is_on_host(array: Any) -> bool:
    return not isinstance(array, jax.Array) or next(iter(array.devices())).platform == "cpu"
