"""A run's stored checkpoints, folders named by step: finds, verifies, reads and prunes them."""

import dataclasses
import fnmatch
import functools
import itertools
from pathlib import Path
from typing import Any

import jax
import numpy as np

from longloom.common.base import checksums
from longloom.common.base.buckets import BucketPath
from longloom.common.base.errors import UserError, require
from longloom.common.base.files import read_json, remove_folder
from longloom.common.base.logs import log
from longloom.common.nn.parameters import Parameters
from longloom.common.runs import pieces, stored_arrays

POSITION = "position.json"
NEEDS_FROZEN = "needs_frozen"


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
        self.folder = run_folder.resolve() / "checkpoints"
        self.frozen = run_folder.resolve() / "frozen"
        self._damage: dict[int, str | None] = {}

    def steps(self) -> list[int]:
        paths = (path for path in self.folder.glob("*") if path.name.isdecimal())
        return sorted(int(path.name) for path in paths if not _is_half_uploaded(path))

    def find(self, name: str | int) -> int:
        """Returns the step that `best`, `last` or a number stands for. It is sound."""
        steps = self.steps()
        require(steps, f"{self._run} has no checkpoint yet. Train it first.")
        if name in ("best", "last"):
            best = [at.best_step for at in self.positions()[-1:] if name == "best"]
            return self._first_sound([step for step in steps if step in best] + steps[::-1])
        require(
            str(name).isdecimal() and int(name) in steps,
            f"--checkpoint {name}: {self._run} has best, last, {', '.join(map(str, steps))}.",
        )
        return self._first_sound([int(name)])

    def position(self, step: int) -> Position:
        return Position(**read_json(self.path(step) / POSITION))

    def parameters(self, step: int, layout: Any = None) -> Parameters:
        """With a layout, of what hosts have stored in pieces only this one's share is read."""
        path = self.path(self._first_sound([step]))
        frozen = [self.frozen / "parameters"] if (path / NEEDS_FROZEN).exists() else []
        return _read([*frozen, *sorted(path.glob("parameters*"))], layout)

    def training_state(self, step: int, like: Any, defaults: Any = None, layout: Any = None) -> Any:
        """Returns the rest of the state, in the form of the tree `like`."""
        trees = sorted(self.path(self._first_sound([step])).glob("training*"))
        stored = by_name(defaults) | _read(trees, by_name(layout))
        names = list(by_name(like))
        require(
            trees or set(stored) >= set(names),
            f"{self.path(step)} has weights alone, and no optimizer state to go on with. Start a "
            "new run from them, with --init_from and another --workdir.",
        )
        require(
            set(stored) >= set(names),
            f"The optimizer state in {self.path(step)} does not fit. Go on with the optimizer and "
            "library versions in run.json, or start a new run with --init_from.",
        )
        return jax.tree.unflatten(jax.tree.structure(like), [stored[name] for name in names])

    def tidy(self) -> None:
        """Removes what a killed trainer left unfinished, and sets damaged newer ones aside."""
        self.remove_unfinished()
        steps = self.steps()
        if not steps:
            return
        for step in steps[steps.index(self.find("last")) + 1 :]:
            aside = self.folder / f"{step}.damaged"
            remove_folder(aside)
            self.path(step).rename(aside)
            del self._damage[step]

    def shrink(self, keep: str | int | None) -> None:
        """Drops all but the weights, and all checkpoints but `keep`. A kill leaves them sound."""
        only = None if keep is None else self.find(keep)
        for step in self.steps():
            if only not in (None, step):
                remove_folder(self.path(step))
                continue
            checksums.unseal(self.path(self._first_sound([step])), "training")
            for tree in list(self.path(step).glob("training*")):
                remove_folder(tree)

    @functools.cached_property
    def _frozen_damage(self) -> str | None:
        damage = checksums.find_damage(self.frozen) or find_incomplete(self.frozen)
        return damage and f"it needs {self.frozen}, where {damage}"

    def remove_unfinished(self) -> None:
        for path in list(self.folder.glob("*")):
            is_passing = path.name[0] == "." or fnmatch.fnmatch(path.name, stored_arrays.UNFINISHED)
            if is_passing or (path.name.isdecimal() and _is_half_uploaded(path)):
                remove_folder(path)

    def positions(self) -> list[Position]:
        sound = [x for x in self.steps() if not checksums.find_damage(self.path(x), POSITION)]
        return [self.position(step) for step in sound if (self.path(step) / POSITION).exists()]

    def _first_sound(self, steps: list[int]) -> int:
        faults: list[str] = []
        for step in dict.fromkeys(steps):
            known, path = step in self._damage, self.path(step)
            if not known:
                self._damage[step] = checksums.find_damage(path) or find_incomplete(path)
                if (path / NEEDS_FROZEN).exists():
                    self._damage[step] = self._damage[step] or self._frozen_damage
            damage = self._damage[step]
            if not damage:
                if faults and not known:
                    log.warning(f"{' '.join(faults)} Falling back to step {step}.")
                return step
            faults.append(f"The checkpoint {path} is damaged: {damage}.")
        raise UserError(" ".join(faults))

    def path(self, step: int) -> Path:
        return self.folder / str(step)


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


def find_incomplete(checkpoint: Path) -> str | None:
    """Checksums show that files are as they were written, and this that all were written."""
    folders = (path for path in checkpoint.iterdir() if path.name[0] != "." and path.is_dir())
    trees = {checkpoint / "parameters", *folders}
    for tree in sorted(trees):
        if missing := stored_arrays.find_missing(tree):
            return f"{tree.name} was saved without its {missing}, so its arrays cannot be read"
    return None


def by_name(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
