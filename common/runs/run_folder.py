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

import jax

from longloom.common.base import remote, settings
from longloom.common.base.errors import UserError, require
from longloom.common.base.files import PathLike, new_folder
from longloom.common.base.flags import Flag
from longloom.common.base.formats import Format
from longloom.common.base.logs import log
from longloom.common.nn.parameters import Parameters
from longloom.common.parallel import processes
from longloom.common.runs.checkpoints import Checkpoints, Position
from longloom.common.training.task import BUDGETS, Config, RunConfig, Task
from longloom.tokenize.plain_ids import PlainIds
from longloom.tokenize.tokenizer import Tokenizer

FORMAT = Format("longloom.run")
CHECKPOINT_FLAG = Flag("checkpoint", str, "best, last or a step.", "best")
WORKDIR_FLAG = Flag("workdir", str, "The run folder.", required=True)

_FREE_TRAINING: tuple[str, ...] = ("accumulate", "eval_every", "evaluations", "patience", "profile")
_FREE_TRAINING += ("save_every", "keep_last", "keep_hours")
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy")


class RunFolder:
    def __init__(self, path: PathLike):
        require(os.fspath(path), "--workdir is empty.")
        self.path = remote.local(path)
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
        require(
            processes.agree(_digest(settings.flatten(task.config) | task.fingerprints)),
            "The processes have different settings or data. Give all the same flags and files.",
        )
        with contextlib.ExitStack() as cleanup:
            with processes.together():
                if processes.leads():
                    self._lock(cleanup)
                    self._begin(task)
            last = str(self.checkpoints.steps() and self.checkpoints.find("last"))
            require(
                processes.agree(last),
                f"The processes see different checkpoints in {self.path}. They must share it.",
            )
            yield

    def _lock(self, cleanup: contextlib.ExitStack) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        lock = os.open(self.path, os.O_RDONLY)
        cleanup.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"Another trainer is using {self.path}.") from None
        except OSError as error:
            log.warning(f"Cannot lock {self.path} against other trainers: {error.strerror}.")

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
            remote.publish(self.path)
        self.checkpoints.tidy()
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
    described = [_fixed_settings(task), init_from and str(Path(init_from).resolve())]
    return Path("runs", f"{task.family}-{_digest(described)}")


def _digest(record: object) -> str:
    return hashlib.sha256(json.dumps(record).encode()).hexdigest()[:8]


def write_imported(
    path: PathLike,
    family: str,
    config: RunConfig,
    parameters: Parameters | Iterator[Parameters],
    position: Position,
    tokenizer: Tokenizer | None,
    training_state: Any = None,
) -> None:
    """Writes a run folder for weights that were trained elsewhere. They may come in parts."""
    size = settings.flatten(config)["model.vocab_size"]
    if tokenizer is None:
        log.warning("The model has no tokenizer. Without --tokenizer, the run reads no text.")
        tokenizer = PlainIds(size)
    needed = tokenizer.vocab_size
    require(
        needed <= size,
        f"The tokenizer has {needed} ids, outside the model's vocabulary of {size}. "
        "Name the model's own with --tokenizer.",
    )
    with new_folder(path) as folder:
        _write_description(folder, family, config, fingerprints={})
        tokenizer.save(folder / "tokenizer")
        parts = [parameters] if isinstance(parameters, dict) else parameters
        Checkpoints(folder).write(
            position, map(jax.device_get, parts), jax.device_get(training_state)
        )


def _fixed_settings(task: Task) -> dict[str, Any]:
    free = {*BUDGETS, *(f"training.{name}" for name in _FREE_TRAINING), *task.free_settings}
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
