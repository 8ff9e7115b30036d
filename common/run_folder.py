"""The run folder: its description in run.json, and who may write to it."""

import contextlib
import fcntl
import hashlib
import importlib.metadata
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from longloom.common.base import settings
from longloom.common.base.errors import UserError, require
from longloom.common.base.files import Format, PathLike, new_folder
from longloom.common.base.flags import Flag
from longloom.common.base.logs import log
from longloom.common.checkpoints import Checkpoints, Position
from longloom.common.parameters import Parameters
from longloom.common.task import BUDGETS, Config, RunConfig, Task
from longloom.tokenize.tokenizer import Tokenizer

FORMAT = Format("longloom.run", 1)
CHECKPOINT_FLAG = Flag("checkpoint", str, "best, last or a step.", "best")
WORKDIR_FLAG = Flag("workdir", str, "The run folder.", required=True)

_FREE_SETTINGS: tuple[str, ...] = (
    *BUDGETS,
    "training.accumulate",
    "training.eval_every",
    "training.save_every",
)
_FREE_SETTINGS += (
    "training.evaluations",
    "training.patience",
    "training.keep_last",
    "training.keep_hours",
)
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy")


class RunFolder:
    def __init__(self, path: PathLike):
        require(os.fspath(path), "--workdir is empty.")
        self.path = Path(path).expanduser()
        self.checkpoints = Checkpoints(self.path)
        self._description = self.path / "run.json"

    def describe(self) -> dict[str, Any]:
        require(self.path.is_dir(), f"The run folder {self.path} does not exist: no checkpoint.")
        require(
            self._description.is_file(),
            f"{self.path} has no run.json and no checkpoint. Give the --workdir of a training run.",
        )
        return FORMAT.read(self._description)

    def config(self, family: str, kind: type[Config]) -> Config:
        """A setting that is newer than the run takes its default: the old behaviour."""
        record = self.describe()
        require(
            record["family"] == family, f"{self.path} is a {record['family']} run, not {family}."
        )
        return settings.override(kind(), record["config"])

    @contextlib.contextmanager
    def claim(self, task: Task) -> Iterator[None]:
        """Starts or resumes a run, and keeps other trainers out meanwhile."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"Another trainer is using {self.path}.") from None
            except OSError as error:
                log.warning(f"Cannot lock {self.path} against other trainers: {error.strerror}.")
            self._begin(task)
            yield
        finally:
            os.close(lock)

    def _begin(self, task: Task) -> None:
        require(
            self._description.exists() or not any(self.path.glob("[!.]*")),
            f"{self.path} holds other files and no run.json. Give a new or empty --workdir.",
        )
        record = self.describe() if self._description.exists() else None
        resuming = self.checkpoints.steps()
        if record and resuming:
            self._check_resumable(task, record)
        _write_description(self.path, task.family, task.config, task.fingerprints)
        if not resuming:
            task.save_assets(self.path)
        self.checkpoints.remove_leftovers()
        self.checkpoints.keep(task.config.training.keep_last, task.config.training.keep_hours)

    def _check_resumable(self, task: Task, record: dict[str, Any]) -> None:
        require(
            record["data"],
            f"{self.path} holds imported weights. Train with --init_from and a new --workdir.",
        )
        before = settings.flatten(self.config(task.family, type(task.config))) | record["data"]
        changes = [
            f"{name} was {before.get(name)!r} and is now {value!r}"
            for name, value in _fixed_settings(task).items()
            if before.get(name) != value
        ]
        require(
            not changes,
            f"{self.path} cannot resume with other settings or data: {'; '.join(changes)}. Repeat "
            "the first command, or start a new --workdir, with --init_from to keep the weights.",
        )
        now = settings.flatten(task.config)
        if any(before[name] != now[name] for name in BUDGETS):
            log.info("The budget has changed, so the rest of the schedule is refitted to it.")


def default_workdir(task: Task, init_from: PathLike | None) -> Path:
    """The same command gets the same folder, and so resumes."""
    described = json.dumps([_fixed_settings(task), init_from and str(Path(init_from).resolve())])
    return Path("runs", f"{task.family}-{hashlib.sha256(described.encode()).hexdigest()[:8]}")


def write_imported(
    path: PathLike,
    family: str,
    config: RunConfig,
    parameters: Parameters | Iterator[Parameters],
    position: Position,
    tokenizer: Tokenizer,
    training_state: Any = None,
) -> None:
    """Writes a run folder for weights that were trained elsewhere. They may come in parts."""
    needed, size = tokenizer.vocab_size, settings.flatten(config)["model.vocab_size"]
    require(
        needed <= size,
        f"The tokenizer has {needed} ids, outside the model's vocabulary of {size}. "
        "Name the model's own with --tokenizer.",
    )
    with new_folder(path) as folder:
        _write_description(folder, family, config, fingerprints={})
        tokenizer.save(folder / "tokenizer")
        checkpoints = Checkpoints(folder)
        parts = iter([parameters]) if isinstance(parameters, dict) else parameters
        checkpoints.save(position, next(parts), training_state)
        checkpoints.wait()
        for part in parts:
            checkpoints.add(position.step, part)


def _fixed_settings(task: Task) -> dict[str, Any]:
    free = {*_FREE_SETTINGS, *task.free_settings}
    everything = settings.flatten(task.config) | task.fingerprints
    return {name: value for name, value in everything.items() if name not in free}


def _write_description(
    folder: Path, family: str, config: RunConfig, fingerprints: Mapping[str, str]
) -> None:
    record = {
        "family": family,
        "config": settings.flatten(config),
        "data": fingerprints,
        "versions": {name: importlib.metadata.version(name) for name in _LIBRARIES},
    }
    FORMAT.write(folder / "run.json", record)
