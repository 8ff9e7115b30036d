"""A run's checkpoints: folders named by step, which appear whole and sealed, or not at all."""

import dataclasses
import json
import math
import os
import re
import shutil
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from longloom.common.base import checksums, remote
from longloom.common.base.errors import UserError, require
from longloom.common.base.files import new_folder, read_json
from longloom.common.base.logs import log
from longloom.common.nn.parameters import Parameters
from longloom.common.parallel.compiling import release_freed_memory
from longloom.common.runs.stored_arrays import read_arrays, write_arrays

_MOST_COPIED_BYTES = 1 << 28
_POSITION = "position.json"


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
        self._writing: Future[None] | None = None
        self._damage: dict[int, str | None] = {}
        self.keep(2, None)

    def keep(self, last: int, hours: float | None) -> None:
        """Besides the best, the last few stay, and the first after each period of training."""
        self._kept, self._period = last, 3600 * (hours or math.inf)

    def steps(self) -> list[int]:
        return sorted(int(path.name) for path in self._folder.glob("*") if path.name.isdecimal())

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

    def parameters(self, step: int) -> Parameters:
        parameters: Parameters = {}
        for part in sorted(self._path(self._first_sound([step])).glob("parameters*")):
            parameters |= read_arrays(part)
        return parameters

    def training_state(self, step: int, like: Any, defaults: Any = None) -> Any:
        """Returns the rest of the state, in the form of the tree `like`."""
        path = self._path(self._first_sound([step])) / "training"
        stored = _by_name(defaults) | (read_arrays(path) if path.exists() else {})
        names = list(_by_name(like))
        require(
            set(stored) >= set(names),
            f"The optimizer state in {self._path(step)} does not fit. Go on with the optimizer and "
            "library versions in run.json, or start a new run with --init_from.",
        )
        return jax.tree.unflatten(jax.tree.structure(like), [stored[name] for name in names])

    def save(self, position: Position, parameters: Parameters, training_state: Any = None) -> None:
        """Returns once the arrays are copied. They are written while training goes on.

        Much state on the CPU is written at once instead, since a copy would double its memory.
        """
        self.wait()
        items = [parameters, _by_name(training_state)]
        in_place = (
            sum(x.nbytes for x in jax.tree.leaves(items) if _is_on_host(x)) > _MOST_COPIED_BYTES
        )
        parameters, training = jax.tree.map(
            lambda x: np.array(x, copy=True if _is_on_host(x) and not in_place else None), items
        )
        writer = ThreadPoolExecutor(1)
        self._writing = writer.submit(
            self.write, dataclasses.replace(position), [parameters], training
        )
        writer.shutdown(wait=False)
        if in_place:
            self.wait()

    def write(self, position: Position, parts: Iterable[Parameters], training: Any = None) -> None:
        """Parameters may come in parts, so that an import needs little memory."""
        try:
            with new_folder(self._path(position.step)) as folder:
                (folder / _POSITION).write_text(json.dumps(dataclasses.asdict(position)))
                for number, part in enumerate(parts):
                    require(
                        all(np.isfinite(array).all() for array in part.values()),
                        f"The weights at step {position.step} are not finite, and were not saved.",
                    )
                    write_arrays(folder / f"parameters-{number}".removesuffix("-0"), part)
                if arrays := _by_name(training):
                    write_arrays(folder / "training", arrays)
                checksums.seal(folder)
        except UserError:
            raise
        except Exception as error:  # TensorStore and Orbax raise many kinds, bare Exception too.
            raise UserError(
                f"Cannot write a checkpoint to {self._folder}: {_reason(error)}. The earlier "
                "ones are whole. Make room, and the same command resumes."
            ) from None
        self._remove_old()

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()
            release_freed_memory()

    def tidy(self) -> None:
        """Removes what a killed trainer left unfinished, and sets damaged newer ones aside."""
        for path in self._folder.glob(".*"):
            shutil.rmtree(path, ignore_errors=True)
        steps = self.steps()
        for step in steps[steps.index(self.find("last")) + 1 :] if steps else []:
            shutil.rmtree(aside := self._folder / f"{step}.damaged", ignore_errors=True)
            self._path(step).rename(aside)
            remote.withdraw(self._path(step))
            del self._damage[step]

    def _remove_old(self) -> None:
        positions = self._positions()
        periods = [0, *(at.seconds // self._period for at in positions)]
        for i, at in enumerate(positions[: -self._kept]):
            if at.step != positions[-1].best_step and periods[i + 1] == periods[i]:
                # Renamed first, so that a kill leaves nothing that looks like a checkpoint.
                shutil.rmtree(self._path(at.step).rename(self._folder / f".{at.step}.removed"))
                remote.withdraw(self._path(at.step))

    def _positions(self) -> list[Position]:
        sound = [x for x in self.steps() if not checksums.find_damage(self._path(x), _POSITION)]
        return [self.position(step) for step in sound if (self._path(step) / _POSITION).exists()]

    def _first_sound(self, steps: list[int]) -> int:
        faults: list[str] = []
        for step in dict.fromkeys(steps):
            if known := step in self._damage:
                damage = self._damage[step]
            else:
                damage = self._damage[step] = checksums.find_damage(self._path(step))
            if not damage:
                if faults and not known:
                    log.warning(f"{' '.join(faults)} Falling back to step {step}.")
                return step
            faults.append(f"The checkpoint {self._path(step)} is damaged: {damage}.")
        raise UserError(" ".join(faults))

    def _path(self, step: int) -> Path:
        return self._folder / str(step)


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
