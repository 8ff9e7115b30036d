"""The run folder: its description in run.json, and who may write to it."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from longloom.common.base import settings
from longloom.common.base.buckets import BucketPath, locate, spelled
from longloom.common.base.errors import UserError, require
from longloom.common.base.files import PathLike, uploading
from longloom.common.base.formats import Record
from longloom.common.base.settings import Config
from longloom.common.parallel import processes
from longloom.common.runs.checkpoints import Checkpoints
from longloom.common.runs.description import FORMAT, Description, digest
from longloom.common.runs.lease import Lease
from longloom.common.runs.saving import Saver


class RunFolder:
    def __init__(self, path: PathLike):
        require(spelled(path), "--workdir is empty.")
        self.path = locate(path)
        self.checkpoints = Checkpoints(self.path)
        self.saver = Saver(self.checkpoints)
        self._description = self.path / "run.json"
        self._lease: Lease | None = None

    def describe(self) -> Record:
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

    def conflicts(self, run: Description) -> list[str]:
        """Lists what keeps a run from resuming here."""
        return run.conflicts(self.config(run.family, type(run.config)), self.describe()["data"])

    @contextlib.contextmanager
    def claim(self, run: Description, save_assets: Callable[[Path], object]) -> Iterator[None]:
        """Starts or resumes a run, and keeps other trainers out meanwhile."""
        require(
            processes.agree(digest([settings.flatten(run.config), run.fingerprints])),
            "The processes have different settings or data. Give all the same flags and files.",
        )
        with contextlib.ExitStack() as cleanup:
            with processes.together():
                if processes.leads():
                    self._lock(cleanup)
                    self._begin(run, save_assets)
            last = str(self.checkpoints.steps() and self.checkpoints.find("last"))
            require(
                processes.agree(last),
                f"The processes see different checkpoints in {self.path}. They must share it.",
            )
            yield

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with contextlib.ExitStack() as cleanup:
            self._lock(cleanup)
            yield

    def check_lease(self) -> None:
        if self._lease:
            self._lease.check()

    def _lock(self, cleanup: contextlib.ExitStack) -> None:
        self._lease = Lease(self.path)
        with self._writable():
            has_flock = not isinstance(self.path, BucketPath) and self._flock(cleanup)
            cleanup.enter_context(self._lease.held(has_flock))

    def _flock(self, cleanup: contextlib.ExitStack) -> bool:
        self.path.mkdir(parents=True, exist_ok=True)
        lock = os.open(self.path, os.O_RDONLY)
        cleanup.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"Another trainer is using {self.path}.") from None
        except OSError:  # Some network file systems have no locks.
            return False
        return True

    def _begin(self, run: Description, save_assets: Callable[[Path], object]) -> None:
        require(
            self._description.exists() or not any(self.path.glob("[!.]*")),
            f"{self.path} holds other files and no run.json. Give a new or empty --workdir.",
        )
        record = self.describe() if self._description.exists() else None
        resuming = self.checkpoints.steps()
        if record and resuming:
            self._check_resumable(run, record)
        with self._writable():
            FORMAT.write(self._description, run.record(record if resuming else None))
        if not resuming:
            with uploading(self.path) as folder:
                save_assets(folder)
        self.checkpoints.tidy()

    def _check_resumable(self, run: Description, record: Record) -> None:
        require(
            record["data"],
            f"{self.path} holds imported weights. Train with --init_from and a new --workdir.",
        )
        conflicts = self.conflicts(run)
        require(
            not conflicts,
            f"{self.path} cannot resume with other settings or data: {'; '.join(conflicts)}. "
            "Repeat the first command, or start a new --workdir, with --init_from to keep the "
            "weights.",
        )

    @contextlib.contextmanager
    def _writable(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            raise UserError(
                f"The run folder {self.path} is read-only: {error.strerror}. Give a --workdir "
                "that you may write to. To resume this run, copy it there first."
            ) from None
