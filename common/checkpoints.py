"""Checkpoints: the only module that knows Orbax.

Each is a folder named by its step, which Orbax renames into place once it is whole. Arrays are
stored by name and without sharding, so that any machine can load them.
"""

import dataclasses
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from longloom.common.base.errors import UserError, require
from longloom.common.base.files import read_json
from longloom.common.parameters import Parameters

_KEPT = 2


@dataclasses.dataclass
class Position:
    """How far a run has come. The step is also the position in the data."""

    step: int = 0
    seconds: float = 0.0
    trained_length: int = 0
    best_step: int | None = None
    best_loss: float | None = None


class Checkpoints:
    def __init__(self, run_folder: Path):
        self._run = run_folder
        self._folder = run_folder.resolve() / "checkpoints"
        self._writer: ocp.AsyncCheckpointer | None = None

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
        return self._read(step, "parameters")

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
        """Returns once Orbax has copied the arrays. They are written while training goes on."""
        self.wait()
        items = {"parameters": parameters, "training": _by_name(training_state)}
        arrays = jax.tree.map(np.asarray, {name: item for name, item in items.items() if item})
        require(
            all(np.isfinite(array).all() for array in arrays["parameters"].values()),
            f"The weights at step {position.step} are not finite, and were not saved.",
        )
        self._writer = self._writer or ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler())
        arguments = ocp.args.Composite(
            position=ocp.args.JsonSave(dataclasses.asdict(position)),
            **{name: ocp.args.PyTreeSave(item) for name, item in arrays.items()},
        )
        self._writer.save(self._path(position.step), args=arguments)

    def wait(self) -> None:
        """Finishes the save under way. Only then do older checkpoints go, but for the best."""
        if not self._writer:
            return
        try:
            self._writer.wait_until_finished()
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot write a checkpoint to {self._folder}: {error}") from None
        steps = self.steps()
        for step in steps[:-_KEPT]:
            if step != self.position(steps[-1]).best_step:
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


def _by_name(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
