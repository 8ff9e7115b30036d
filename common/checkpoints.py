"""Checkpoints: the only module that knows Orbax.

Each is a folder named by its step, which Orbax renames into place once it is whole. Arrays are
stored by name and without sharding, so that any machine can load them.
"""

import dataclasses
import math
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from longloom.common.base.errors import UserError, require
from longloom.common.base.files import read_json
from longloom.common.hardware import release_freed_memory
from longloom.common.parameters import Parameters

_MOST_COPIED_BYTES = 1 << 28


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


class Checkpoints:
    def __init__(self, run_folder: Path):
        self._run = run_folder
        self._folder = run_folder.resolve() / "checkpoints"
        self._writer: ocp.AsyncCheckpointer | None = None
        self.keep(2, None)

    def keep(self, last: int, hours: float | None) -> None:
        """Besides the best, the last few stay, and the first after each period of training."""
        self._kept, self._period = last, 3600 * (hours or math.inf)

    def steps(self) -> list[int]:
        return sorted(int(path.name) for path in self._folder.glob("*") if path.name.isdecimal())

    def find(self, name: str | int) -> int:
        """Returns the step that `best`, `last` or a number stands for."""
        steps = self.steps()
        require(steps, f"{self._run} has no checkpoint yet. Train it first.")
        if name in ("best", "last"):
            best = self.position(steps[-1]).best_step
            return best if name == "best" and best in steps else steps[-1]
        require(
            str(name).isdecimal() and int(name) in steps,
            f"--checkpoint {name}: {self._run} has best, last, {', '.join(map(str, steps))}.",
        )
        return int(name)

    def position(self, step: int) -> Position:
        return Position(**read_json(self._path(step) / "position" / "metadata"))

    def parameters(self, step: int) -> Parameters:
        parameters = self._read(step, "parameters")
        for part in sorted(self._path(step).glob("parameters-*")):
            parameters |= self._read(step, part.name)
        return parameters

    def training_state(self, step: int, like: Any) -> Any:
        """Returns the rest of the state, in the form of the tree `like`."""
        stored = self._read(step, "training") if (self._path(step) / "training").exists() else {}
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
        items = {"parameters": parameters, "training": _by_name(training_state)}
        leaves = jax.tree.leaves(items)
        in_place = sum(x.nbytes for x in leaves if _is_on_host(x)) > _MOST_COPIED_BYTES
        arrays = jax.tree.map(
            lambda x: np.array(x, copy=True if _is_on_host(x) and not in_place else None),
            {name: item for name, item in items.items() if item},
        )
        _require_finite(arrays["parameters"], position.step)
        self._writer = self._writer or _writer()
        arguments = ocp.args.Composite(
            position=ocp.args.JsonSave(dataclasses.asdict(position)),
            **{name: ocp.args.PyTreeSave(item) for name, item in arrays.items()},
        )
        self._writer.save(self._path(position.step), args=arguments)
        if in_place:
            self.wait()

    def add(self, step: int, parameters: Parameters) -> None:
        """Adds to a checkpoint that nobody can see yet, so that an import needs little memory."""
        _require_finite(parameters, step)
        number = len(list(self._path(step).glob("parameters*")))
        ocp.PyTreeCheckpointer().save(self._path(step) / f"parameters-{number}", parameters)

    def wait(self) -> None:
        """Finishes the save under way. Only then do older checkpoints go."""
        if not self._writer:
            return
        try:
            self._writer.wait_until_finished()
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot write a checkpoint to {self._folder}: {error}") from None
        release_freed_memory()
        steps = self.steps()
        periods = [0, *(self.position(step).seconds // self._period for step in steps)]
        for i, step in enumerate(steps[: -self._kept]):
            if step != self.position(steps[-1]).best_step and periods[i + 1] == periods[i]:
                # Renamed first, so that a kill leaves nothing that looks like a checkpoint.
                shutil.rmtree(self._path(step).rename(self._folder / f"{step}.removed"))

    def remove_leftovers(self) -> None:
        """Removes what a killed trainer left half written or half removed."""
        for path in [*self._folder.glob("*.removed"), *self._folder.glob("*.orbax-*")]:
            shutil.rmtree(path)

    def _path(self, step: int) -> Path:
        return self._folder / str(step)

    def _read(self, step: int, item: str) -> dict[str, np.ndarray]:
        try:
            return ocp.PyTreeCheckpointer().restore(self._path(step) / item)
        except Exception as error:  # TensorStore and Orbax raise many kinds, bare Exception too.
            reason = str(error.__cause__ or error).partition("\n")[0][:200]
            raise UserError(f"The checkpoint {self._path(step)} is damaged: {reason}") from None


def _writer() -> ocp.AsyncCheckpointer:
    """It takes arrays as they are. Orbax's defaults would copy them, and compress the copies."""
    as_they_are = ocp.type_handlers.NumpyHandler(deepcopy_host_arrays=False)
    types = ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, as_they_are), (jax.Array, ocp.type_handlers.ArrayHandler())
    )
    handlers = ocp.handlers.DefaultCheckpointHandlerRegistry()
    handlers.add("position", ocp.args.JsonSave, ocp.JsonCheckpointHandler())
    for item in ("parameters", "training"):
        trees = ocp.PyTreeCheckpointHandler(type_handler_registry=types, use_compression=False)
        handlers.add(item, ocp.args.PyTreeSave, trees)
    return ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler(handler_registry=handlers))


def _is_on_host(array: Any) -> bool:
    return not isinstance(array, jax.Array) or next(iter(array.devices())).platform == "cpu"


def _require_finite(parameters: Parameters, step: int) -> None:
    require(
        all(np.isfinite(array).all() for array in parameters.values()),
        f"The weights at step {step} are not finite, and were not saved.",
    )


def _by_name(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
