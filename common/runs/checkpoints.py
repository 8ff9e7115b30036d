"""A run's checkpoints: folders named by step, which appear whole and sealed, or not at all."""

import contextlib
import dataclasses
import fnmatch
import functools
import itertools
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
from longloom.common.base.files import commit_folder, new_folder, read_json, remove_folder
from longloom.common.base.logs import log
from longloom.common.nn.parameters import Parameters
from longloom.common.parallel import processes
from longloom.common.parallel.compiling import release_freed_memory
from longloom.common.runs import handover, pieces, stored_arrays

_MOST_COPIED_BYTES = 1 << 28
_POSITION = "position.json"
_NEEDS_FROZEN = "needs_frozen"


@dataclasses.dataclass
class Position:
    """How far a run has come. The step is also the position in the data."""

    step: int = 0
    seconds: float = 0.0
    trained_length: int = 0
    best_step: int | None = None
    best_error: float | None = None
    evaluated: float = 0.0
    """The share of the budget that was spent at the last evaluation."""
    evaluations_since_best: int = 0
    skipped_steps: int = 0
    skipped_in_a_row: int = 0


class Checkpoints:
    def __init__(self, run_folder: Path):
        self._run = run_folder
        self._folder = run_folder.resolve() / "checkpoints"
        self._frozen = run_folder.resolve() / "frozen"
        self._saving, self._collector = contextlib.ExitStack(), handover.Collector()
        self._damage: dict[int, str | None] = {}
        self.keep(2, None)

    def keep(self, last: int, hours: float | None) -> None:
        """Besides the best, the last few stay, and the first after each period of training."""
        self._kept, self._period = last, 3600 * (hours or math.inf)

    def steps(self) -> list[int]:
        paths = (path for path in self._folder.glob("*") if path.name.isdecimal())
        return sorted(int(path.name) for path in paths if not _is_half_uploaded(path))

    def find(self, name: str | int) -> int:
        """Returns the step that `best`, `last` or a number stands for. It is sound."""
        steps = self.steps()
        require(steps, f"{self._run} has no checkpoint yet. Train it first.")
        if name in ("best", "last"):
            best = [at.best_step for at in self._positions()[-1:] if name == "best"]
            return self._first_sound([step for step in steps if step in best] + steps[::-1])
        require(
            str(name).isdecimal() and int(name) in steps,
            f"--checkpoint {name}: {self._run} has best, last, {', '.join(map(str, steps))}.",
        )
        return self._first_sound([int(name)])

    def position(self, step: int) -> Position:
        return Position(**read_json(self._path(step) / _POSITION))

    def parameters(self, step: int, layout: Any = None) -> Parameters:
        """With a layout, of what hosts have stored in pieces only this one's share is read."""
        path = self._path(self._first_sound([step]))
        frozen = [self._frozen / "parameters"] if (path / _NEEDS_FROZEN).exists() else []
        return _read([*frozen, *sorted(path.glob("parameters*"))], layout)

    def training_state(self, step: int, like: Any, defaults: Any = None, layout: Any = None) -> Any:
        """Returns the rest of the state, in the form of the tree `like`."""
        trees = sorted(self._path(self._first_sound([step])).glob("training*"))
        stored = _by_name(defaults) | _read(trees, _by_name(layout))
        names = list(_by_name(like))
        require(
            trees or set(stored) >= set(names),
            f"{self._path(step)} has weights alone, and no optimizer state to go on with. Start a "
            "new run from them, with --init_from and another --workdir.",
        )
        require(
            set(stored) >= set(names),
            f"The optimizer state in {self._path(step)} does not fit. Go on with the optimizer and "
            "library versions in run.json, or start a new run with --init_from.",
        )
        return jax.tree.unflatten(jax.tree.structure(like), [stored[name] for name in names])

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
        trees = {"parameters": parameters, "training": _by_name(training_state)}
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
                part = writer.submit(handover.write_part, self._path(position.step), trees)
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
        staged = self._folder / f".{position.step}.partial"
        with self._explaining_failure():
            staged.mkdir(parents=True)
            for number, part in enumerate(parts):
                _require_finite(part, position)
                name = f"parameters-{number}" if number else "parameters"
                stored_arrays.write_arrays(staged / name, part)
            if training is not None:
                stored_arrays.write_arrays(staged / "training", _by_name(training))
            self._commit(position, False, {}, staged)

    def tidy(self) -> None:
        """Removes what a killed trainer left unfinished, and sets damaged newer ones aside."""
        self._remove_unfinished()
        steps = self.steps()
        if not steps:
            return
        for step in steps[steps.index(self.find("last")) + 1 :]:
            aside = self._folder / f"{step}.damaged"
            remove_folder(aside)
            self._path(step).rename(aside)
            del self._damage[step]

    def shrink(self, keep: str | int | None) -> None:
        """Drops all but the weights, and all checkpoints but `keep`. A kill leaves them sound."""
        only = None if keep is None else self.find(keep)
        for step in self.steps():
            if only not in (None, step):
                remove_folder(self._path(step))
                continue
            checksums.unseal(self._path(self._first_sound([step])), "training")
            for tree in list(self._path(step).glob("training*")):
                remove_folder(tree)

    def _begin_saving(self, at: Position, trees: dict[str, Any], frozen: Parameters | None) -> None:
        if frozen and not any((self._path(x) / _NEEDS_FROZEN).exists() for x in self.steps()):
            self._write_frozen(frozen)
        folder, kept = self._folder, self._worth_keeping(at)
        if isinstance(folder, BucketPath):
            folder = Path(self._saving.enter_context(tempfile.TemporaryDirectory()))

        def commit(staged: Path) -> None:
            others = self._collector.collect(self._path(at.step), staged)
            self._commit(at, bool(frozen), others, staged)
            if isinstance(self._folder, BucketPath):  # Orbax has seen only the passing folder.
                for step in set(self.steps()[: -self._kept]) - kept:
                    remove_folder(self._path(step))

        self._saving.enter_context(
            stored_arrays.saving_step(
                folder, at.step, trees, commit=commit, keep_last=self._kept, keep=kept
            )
        )

    def _write_frozen(self, frozen: Parameters) -> None:
        for stale in [self._frozen, *self._frozen.parent.glob(".frozen.*")]:
            remove_folder(stale)
        with new_folder(self._frozen) as staged:
            stored_arrays.write_arrays(staged / "parameters", jax.tree.map(np.asarray, frozen))
            stored_arrays.forget_paths(staged)
            checksums.seal(staged)

    @functools.cached_property
    def _frozen_damage(self) -> str | None:
        damage = checksums.find_damage(self._frozen) or _find_incomplete(self._frozen)
        return damage and f"it needs {self._frozen}, where {damage}"

    def _commit(
        self, position: Position, needs_frozen: bool, others: dict[str, int], staged: Path
    ) -> None:
        if fault := _find_incomplete(staged):
            raise OSError(fault)
        if needs_frozen:
            (staged / _NEEDS_FROZEN).touch()
        (staged / _POSITION).write_text(json.dumps(dataclasses.asdict(position)))
        stored_arrays.forget_paths(staged)
        checksums.seal(staged, others)
        target = self._path(position.step)
        if isinstance(target, BucketPath):
            target.upload(staged)
            shutil.rmtree(staged)
            staged.with_name(target.name).mkdir()
        else:
            commit_folder(staged, target)

    def _worth_keeping(self, newest: Position) -> set[int]:
        kept, period = {newest.best_step or 0}, 0.0
        for at in [*self._positions(), newest]:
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
                    self._remove_unfinished()
            raise UserError(
                f"Cannot write a checkpoint to {self._folder}: {_reason(error)}. The earlier "
                "ones are whole. Make room, and the same command resumes."
            ) from None

    def _remove_unfinished(self) -> None:
        for path in list(self._folder.glob("*")):
            is_passing = path.name[0] == "." or fnmatch.fnmatch(path.name, stored_arrays.UNFINISHED)
            if is_passing or (path.name.isdecimal() and _is_half_uploaded(path)):
                remove_folder(path)

    def _positions(self) -> list[Position]:
        sound = [x for x in self.steps() if not checksums.find_damage(self._path(x), _POSITION)]
        return [self.position(step) for step in sound if (self._path(step) / _POSITION).exists()]

    def _first_sound(self, steps: list[int]) -> int:
        faults: list[str] = []
        for step in dict.fromkeys(steps):
            known, path = step in self._damage, self._path(step)
            if not known:
                self._damage[step] = checksums.find_damage(path) or _find_incomplete(path)
                if (path / _NEEDS_FROZEN).exists():
                    self._damage[step] = self._damage[step] or self._frozen_damage
            damage = self._damage[step]
            if not damage:
                if faults and not known:
                    log.warning(f"{' '.join(faults)} Falling back to step {step}.")
                return step
            faults.append(f"The checkpoint {path} is damaged: {damage}.")
        raise UserError(" ".join(faults))

    def _path(self, step: int) -> Path:
        return self._folder / str(step)


def _read(trees: list[Path], layout: Any) -> dict[str, Any]:
    names = {tree: stored_arrays.stored_names(tree) for tree in trees}
    found = pieces.Pieces(itertools.chain(*names.values()), layout or {})
    stored: dict[str, np.ndarray] = {}
    for tree, own in names.items():
        if needed := list(filter(found.is_needed, own)):
            stored |= stored_arrays.read_arrays(tree, None if needed == own else needed)
    return found.joined(stored)


def _is_half_uploaded(checkpoint: Path) -> bool:
    return isinstance(checkpoint, BucketPath) and not (checkpoint / checksums.SEAL).exists()


def _find_incomplete(checkpoint: Path) -> str | None:
    """Checksums show that files are as they were written, and this that all were written."""
    folders = (path for path in checkpoint.iterdir() if path.name[0] != "." and path.is_dir())
    trees = {checkpoint / "parameters", *folders}
    for tree in sorted(trees):
        if missing := stored_arrays.find_missing(tree):
            return f"{tree.name} was saved without its {missing}, so its arrays cannot be read"
    return None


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


def _by_name(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
