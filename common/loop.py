"""The one training loop: stepping, evaluation, saving, resuming, signals and progress.

A step's figures are read after the next step has been handed to the device, so the device waits
for neither input nor logging. The queue is drained before anything is evaluated or saved.
"""

import collections
import contextlib
import dataclasses
import math
import time
from pathlib import Path
from typing import Any

import grain
import jax
from jax.sharding import Mesh

from longloom.common.base.errors import Interrupted, require
from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.checkpoints import Position
from longloom.common.hardware import (
    Hardware,
    describe_mesh,
    explain_out_of_memory,
    release_freed_memory,
)
from longloom.common.metrics import MetricsLog
from longloom.common.progress import Display
from longloom.common.run_folder import RunFolder, default_workdir
from longloom.common.signals import deferred_signals
from longloom.common.starting import starting_point
from longloom.common.step import Figures, State, Stepper
from longloom.common.task import Phase, Task

_SECONDS_BETWEEN_SAVES = 300
_PREFETCH = grain.ReadOptions(num_threads=1, prefetch_buffer_size=4)


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A finished run: its folder, its last step, and that step's figures on held-out data."""

    workdir: Path
    step: int
    dev: dict[str, float]


def training_mesh(task: Task, hardware: Hardware) -> Mesh:
    training = task.config.training
    return hardware.build_mesh(task.blueprint.size, training.batch_size // training.accumulate)


def run_training(
    task: Task,
    workdir: PathLike | None,
    hardware: Hardware,
    init_from: PathLike | None = None,
    with_optimizer: bool = False,
) -> Outcome:
    """Trains until the budget is spent, from the folder's last checkpoint if it has one.

    Otherwise it starts from the weights of `init_from`, and on request its optimizer and step.
    """
    require(
        hardware.dtype != "float16" or task.config.optimizer.loss_scaling,
        "float16 needs optimizer.loss_scaling, which spout_lm sets. Use --dtype bfloat16.",
    )
    mesh = training_mesh(task, hardware)
    folder = RunFolder(default_workdir(task, init_from) if workdir is None else workdir)
    with folder.claim(task), explain_out_of_memory(task.memory_advice):
        size, frozen = task.blueprint.size, sum(task.blueprint.shapes[n].size for n in task.frozen)
        trained = f"{size - frozen:,} of {size:,}" if frozen else f"{size:,}"
        log.info(f"Training {trained} parameters on {describe_mesh(mesh)} in {folder.path}.")
        stepper = Stepper(task, mesh)
        start = starting_point(task, stepper, folder, init_from, with_optimizer)
        with contextlib.ExitStack() as cleanup:
            return _Loop(task, folder, stepper, start, cleanup).run()


class _Loop:
    def __init__(
        self,
        task: Task,
        folder: RunFolder,
        stepper: Stepper,
        start: tuple[State, Position],
        cleanup: contextlib.ExitStack,
    ):
        self._task, self._folder, self._training = task, folder, task.config.training
        self._stepper, self._evaluator = stepper, task.evaluator(stepper.mesh)
        self._state, self._at = start
        self._saved = dataclasses.replace(self._at, step=max(folder.checkpoints.steps(), default=0))
        self._at.evaluated = min(self._at.evaluated, self._progress())  # The budget may have grown.
        self._dev: dict[str, float] = {}
        self._queue: collections.deque[tuple[Figures, float]] = collections.deque()
        self._steps: dict[object, Any] = {}
        self._clock, self._step_seconds = time.monotonic(), 0.0
        self._signals = cleanup.enter_context(deferred_signals())
        cleanup.callback(folder.checkpoints.wait)
        self._metrics = MetricsLog(folder.path, self._at.step)
        cleanup.callback(self._metrics.close)
        self._display = cleanup.enter_context(contextlib.closing(Display()))

    def run(self) -> Outcome:
        if self._progress() >= 1:
            log.info("The budget is already spent. Raise --steps or --minutes to train further.")
        phases = self._task.phases
        for phase, end in zip(phases, [*(later.start for later in phases[1:]), 1.0], strict=True):
            if self._progress() < end and not self._stopping():
                self._run_phase(phase, end)
        if self._signals and self._progress() < 1:
            self._save()
            saved = f"Saved step {self._at.step}" if self._at.step else "Nothing was trained yet"
            raise Interrupted(
                f"{saved} in {self._folder.path}. The same command resumes.", self._signals[0]
            )
        if self._stalled():
            log.info(
                f"Stopped: no gain on dev since step {self._at.best_step} (training.patience)."
            )
        if not self._dev or self._at.evaluated < self._progress():
            self._evaluate()
        self._save()
        return Outcome(self._folder.path, self._at.step, self._dev)

    def _progress(self) -> float:
        return self._training.progress(self._at.step, self._at.seconds)

    def _stalled(self) -> bool:
        return self._at.evaluations_since_best >= (self._training.patience or math.inf)

    def _stopping(self) -> bool:
        return bool(self._signals) or self._stalled()

    def _run_phase(self, phase: Phase, end: float) -> None:
        log.info(f"Compiling the step for rows of {phase.length:,} tokens.")
        self._clock = time.monotonic()
        with contextlib.closing(self._batches(phase)) as batches:
            while not self._stopping():
                step = self._at.step + len(self._queue)
                ahead = self._at.seconds + len(self._queue) * self._step_seconds
                if (progress := self._training.progress(step, ahead)) >= end:
                    if not self._queue:
                        break
                    self._finish_step(phase)
                    continue
                rate = self._task.config.schedule.rate(step, progress)
                take_step = self._compiled(batch := next(batches), phase)
                self._state, figures = take_step(self._state, batch, step, rate)
                self._queue.append((figures, rate))
                evaluate, save = self._evaluation_due(step + 1, progress), self._save_due(step + 1)
                while len(self._queue) > (0 if evaluate or save else 1):
                    self._finish_step(phase)
                if evaluate and not self._signals:
                    self._evaluate()
                # The last step is saved by `run`, once it has been evaluated.
                if (save or self._at.best_step == self._at.step) and self._progress() < 1:
                    self._save()
        while self._queue:
            self._finish_step(phase)

    def _compiled(self, batch: Any, phase: Phase) -> Any:
        shapes = tuple(array.shape for array in jax.tree.leaves(batch))
        if shapes not in self._steps:
            while self._queue:
                self._finish_step(phase)
            self._steps[shapes] = self._stepper.compile(batch)
            release_freed_memory()
            self._clock = time.monotonic()  # Compilation is not training time.
        return self._steps[shapes]

    def _batches(self, phase: Phase) -> Any:
        """Reads ahead in a thread, from the current step."""
        placed = phase.batches.map(self._stepper.place_batch)
        return iter(placed.slice(slice(self._at.step, None)).to_iter_dataset(_PREFETCH))

    def _finish_step(self, phase: Phase) -> None:
        figures, rate = self._queue.popleft()
        loss, tokens, norm, more, scaling = jax.tree.map(
            lambda x: x.tolist(), jax.device_get(figures)
        )
        at, before = self._at, self._progress()
        require(
            math.isfinite(loss) and math.isfinite(norm),
            f"The loss or its gradient is not finite at step {at.step + 1}; the checkpoints are "
            "untouched. Lower --learning_rate, or set optimizer.clip_norm.",
        )
        self._step_seconds = seconds = self._tick()
        at.step, at.trained_length = at.step + 1, max(at.trained_length, phase.length)
        self._metrics.write(
            at.step,
            "train",
            {
                **self._task.figures(loss, tokens, more),
                **scaling,
                "loss": loss,
                "learning_rate": rate,
                "gradient_norm": norm,
                "tokens": tokens,
                "tokens_per_second": round(tokens / seconds, 1),
                "seconds": round(at.seconds, 3),
            },
        )
        self._display.update(at.step, loss, tokens, seconds, before, self._progress())

    def _tick(self) -> float:
        previous, self._clock = self._clock, time.monotonic()
        self._at.seconds += self._clock - previous
        return self._clock - previous

    def _evaluation_due(self, step: int, progress: float) -> bool:
        if every := self._training.eval_every:
            return step % every == 0
        count = self._training.evaluations
        return int(progress * count) > int(self._at.evaluated * count)

    def _save_due(self, step: int) -> bool:
        if every := self._training.save_every:
            return step % every == 0
        return self._at.seconds - self._saved.seconds >= _SECONDS_BETWEEN_SAVES

    def _evaluate(self) -> None:
        at = self._at
        found = self._evaluator(self._state.parameters, at.step)
        self._dev = {name: value for name, value in found.items() if not isinstance(value, str)}
        self._tick()
        at.evaluated = self._progress()
        shown = (f"{name} {value:.3f}" for name, value in self._dev.items() if type(value) is float)
        log.info(f"Held out at step {at.step}: {', '.join(shown)}.")
        if at.step > self._saved.step:
            self._metrics.write(at.step, "dev", found)
            at.evaluations_since_best += 1
            error = self._task.error(self._dev)
            if error < (math.inf if at.best_error is None else at.best_error):
                at.best_step, at.best_error, at.evaluations_since_best = at.step, error, 0

    def _save(self) -> None:
        if self._at.step > self._saved.step:
            state = self._state
            self._folder.checkpoints.save(self._at, state.parameters, state.without_weights())
            self._metrics.describe_weights(self._at.step, state.parameters)
            self._saved = dataclasses.replace(self._at)
