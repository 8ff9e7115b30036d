"""The one training loop: stepping, evaluation, saving, resuming, signals and progress.

A step's metrics are read after the next step has been handed to the device, so the device waits
for neither input nor logging. The queue is drained before anything is evaluated or saved. Every
decision rests on what all processes know alike: the metrics, the position and the clock.
"""

import collections
import contextlib
import dataclasses
import gc
import math
from pathlib import Path
from typing import Any

import grain
import jax
from jax.sharding import Mesh

from longloom.common.base import settings
from longloom.common.base.errors import Interrupted, require
from longloom.common.base.logs import log
from longloom.common.hardware import Hardware, explain_out_of_memory
from longloom.common.parallel import processes
from longloom.common.parallel.compiling import release_freed_memory
from longloom.common.parallel.meshes import describe_mesh, own_rows
from longloom.common.runs.checkpoints import Position
from longloom.common.runs.run_folder import RunFolder
from longloom.common.training.clock import SyncedClock
from longloom.common.training.config import BUDGETS
from longloom.common.training.memory import check_step
from longloom.common.training.reporting import NullReporter, Reporter
from longloom.common.training.signals import deferred_signals
from longloom.common.training.starting import starting_point
from longloom.common.training.step import StepMetrics, TrainState, TrainStep
from longloom.common.training.task import Phase, Task

_SECONDS_BETWEEN_SAVES = 300
_MOST_SKIPPED_IN_A_ROW = 10
_OVERFITTED = 1.05  # The last held-out error over the best.
_ADVICE = "Nothing was saved since. Lower --learning_rate, or set optimizer.clip_norm."
_PREFETCH = grain.ReadOptions(num_threads=1, prefetch_buffer_size=4)


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A finished run: its folder, its last step, and that step's metrics on held-out data."""

    workdir: Path
    step: int
    dev: dict[str, float]
    held_out: bool = True
    """False if the data was too small to hold any out, and `dev` is of the training data."""
    task: Any = dataclasses.field(default=None, repr=False, compare=False)


def training_mesh(task: Task, hardware: Hardware) -> Mesh:
    training = task.config.training
    return hardware.build_mesh(task.abstract_model.size, training.batch_size // training.accumulate)


def run_training(task: Task, folder: RunFolder, hardware: Hardware) -> Outcome:
    """Trains until the budget is spent, from the folder's last checkpoint if it has one."""
    require(
        hardware.dtype != "float16" or task.config.optimizer.loss_scaling,
        "float16 needs optimizer.loss_scaling, which spout_lm sets. Use --dtype bfloat16.",
    )
    mesh = training_mesh(task, hardware)
    train_step = TrainStep(task, mesh)
    refitted = _budget_has_changed(task, folder)
    with folder.claim(task.describe(), task.save_assets), explain_out_of_memory(task.memory_advice):
        log.info(f"Training {_count(task)} parameters on {describe_mesh(mesh)} in {folder.path}.")
        if refitted:
            log.info("The budget has changed, so the rest of the schedule is refitted to it.")
        folder.saver.keep(task.config.training.keep_last, task.config.training.keep_hours)
        start = starting_point(task, train_step, folder.checkpoints)
        with contextlib.ExitStack() as cleanup:
            outcome = _Loop(task, folder, train_step, start, cleanup).run()
    # Saving leaves cycles that hold a large state, and the caller may load the model next.
    gc.collect()
    release_freed_memory()
    return outcome


def _budget_has_changed(task: Task, folder: RunFolder) -> bool:
    if not folder.checkpoints.steps():
        return False
    before, now = folder.describe()["config"], settings.flatten(task.config)
    return any(before[name] != now[name] for name in BUDGETS)


def _count(task: Task) -> str:
    size = task.abstract_model.size
    frozen = sum(task.abstract_model.shapes[name].size for name in task.frozen)
    return f"{size - frozen:,} of {size:,}" if frozen else f"{size:,}"


class _Loop:
    def __init__(
        self,
        task: Task,
        folder: RunFolder,
        train_step: TrainStep,
        start: tuple[TrainState, Position],
        cleanup: contextlib.ExitStack,
    ):
        self._task, self._folder, self._training = task, folder, task.config.training
        self._train_step, self._evaluator = train_step, task.evaluator(train_step.mesh)
        self._state, self._at = start
        saved = self._at.step if folder.checkpoints.steps() else 0
        self._saved = dataclasses.replace(self._at, step=saved)
        self._at.evaluated = min(self._at.evaluated, self._progress())  # The budget may have grown.
        self._dev: dict[str, float] = {}
        self._queue: collections.deque[tuple[StepMetrics, float, Any]] = collections.deque()
        self._steps: dict[object, Any] = {}
        self._step_seconds: collections.deque[float] = collections.deque([0.0], maxlen=2)
        self._clock = SyncedClock(train_step.mesh, cleanup.enter_context(deferred_signals()))
        cleanup.callback(folder.saver.close)
        self._reporter = NullReporter()
        with processes.together():
            if processes.leads():
                self._reporter = Reporter(
                    task, train_step.mesh, folder.path, self._at.step, cleanup
                )

    def run(self) -> Outcome:
        if self._progress() >= 1:
            log.info("The budget is already spent. Raise --steps or --minutes to train further.")
        phases, at = self._task.phases, self._at
        for phase, end in zip(phases, [*(later.start for later in phases[1:]), 1.0], strict=True):
            if self._progress() < end and not self._stopping():
                self._run_phase(phase, end)
        if self._clock.signal and self._progress() < 1:
            self._save(wait=True)
            saved = f"Saved step {at.step}" if at.step else "Nothing was trained yet"
            raise Interrupted(
                f"{saved} in {self._folder.path}. The same command resumes.", self._clock.signal
            )
        if not self._dev or at.evaluated < self._progress():
            self._evaluate()
        self._save(wait=True)
        self._explain_the_end()
        task = self._task
        return Outcome(self._folder.path, at.step, self._dev, task.holds_out, task)

    def _explain_the_end(self) -> None:
        at, task = self._at, self._task
        if self._stalled():
            log.info(f"Stopped: no gain on dev since step {at.best_step} (training.patience).")
        elif self._training.progress(at.step, at.seconds) < 1:
            log.info(
                f"Stopped after {at.step / task.epoch_steps:.1f} epochs (training.max_epochs), "
                "since more can teach the data by heart. --steps or --minutes trains on."
            )
        if task.holds_out and task.error(self._dev) > _OVERFITTED * (at.best_error or math.inf):
            log.warning(
                f"Held-out results were better at step {at.best_step}, which is the checkpoint "
                "that is used. A shorter run may do better still."
            )

    def _progress(self) -> float:
        return self._task.progress(self._at.step, self._at.seconds)

    def _stalled(self) -> bool:
        return self._at.evaluations_since_best >= (self._training.patience or math.inf)

    def _stopping(self) -> bool:
        return bool(self._clock.signal) or self._stalled()

    def _run_phase(self, phase: Phase, end: float) -> None:
        log.info(f"Compiling the step for rows of {phase.length:,} tokens.")
        self._clock.restart()
        with contextlib.closing(self._batches(phase)) as batches:
            while not self._stopping():
                step = self._at.step + len(self._queue)
                ahead = self._at.seconds + len(self._queue) * min(self._step_seconds)
                progress = self._task.progress(step, ahead)
                if progress >= end:
                    if not self._queue:
                        break
                    self._finish_steps(phase)
                    continue
                rate = self._task.config.schedule.rate(step, progress)
                batch = next(batches)
                take_step = self._compiled(batch, phase)
                self._state, metrics = take_step(self._state, batch, step, rate)
                self._queue.append((metrics, rate, self._clock.send()))
                evaluate, save = self._evaluation_due(step + 1, progress), self._save_due(step + 1)
                self._finish_steps(phase, leave=0 if evaluate or save else 1)
                if self._queue or self._at.skipped_in_a_row:
                    continue
                if evaluate and not self._clock.signal:
                    self._evaluate()
                # The last step is saved by `run`, once it has been evaluated.
                if (save or self._at.best_step == self._at.step) and self._progress() < 1:
                    self._save()
        self._finish_steps(phase)

    def _compiled(self, batch: Any, phase: Phase) -> Any:
        shapes = tuple(array.shape for array in jax.tree.leaves(batch))
        if shapes not in self._steps:
            self._finish_steps(phase)
            self._steps[shapes] = self._train_step.compile(batch)
            with processes.together():
                check_step(self._steps[shapes], self._train_step.mesh, self._task)
            release_freed_memory()
            self._clock.restart()  # Compilation is not training time.
        return self._steps[shapes]

    def _batches(self, phase: Phase) -> Any:
        """Reads this process's rows ahead in a thread, from the current step."""
        shard, steps = own_rows(self._train_step.mesh), grain.MapDataset.range(self._at.step, 2**52)
        placed = steps.map(lambda step: self._train_step.place_batch(phase.read(step, shard)))
        return iter(placed.to_iter_dataset(_PREFETCH))

    def _finish_steps(self, phase: Phase, leave: int = 0) -> None:
        while len(self._queue) > leave:
            metrics, rate, sent = self._queue.popleft()
            metrics = jax.tree.map(lambda x: x.tolist(), jax.device_get(metrics))
            at, seconds = self._at, self._clock.tick()
            self._step_seconds.append(self._clock.receive(sent))
            at.step, at.seconds = at.step + 1, at.seconds + self._step_seconds[-1]
            at.trained_length = max(at.trained_length, phase.length)
            self._count_skipped(metrics)
            self._reporter.step(at, metrics, rate, seconds)

    def _count_skipped(self, metrics: StepMetrics) -> None:
        at, scale = self._at, metrics.loss_scale
        at.skipped_steps += int(metrics.skipped)
        if not metrics.skipped:
            at.skipped_in_a_row = 0
        elif not scale or scale.exhausted:  # Until then, a smaller scale may mend it.
            at.skipped_in_a_row += 1
            log.warning(f"Skipped step {at.step}: its loss or gradient is not finite.")
            require(
                at.skipped_in_a_row < _MOST_SKIPPED_IN_A_ROW,
                f"The loss or its gradient is not finite for {at.skipped_in_a_row} steps in a row, "
                f"up to step {at.step}. {_ADVICE}",
            )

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
        require(
            math.isfinite(self._dev["loss"]),
            f"The held-out loss is not finite at step {at.step}. {_ADVICE}",
        )
        self._clock.tick()
        at.evaluated = self._progress()
        shown = (f"{name} {value:.3f}" for name, value in self._dev.items() if type(value) is float)
        data = "Held out" if self._task.holds_out else "On the training data"
        log.info(f"{data} at step {at.step}: {', '.join(shown)}.")
        if at.step > self._saved.step:
            self._reporter.evaluation(at.step, found)
            at.evaluations_since_best += 1
            error = self._task.error(self._dev)
            if error < (math.inf if at.best_error is None else at.best_error):
                at.best_step, at.best_error, at.evaluations_since_best = at.step, error, 0

    def _save(self, wait: bool = False) -> None:
        at, state, saver = self._at, self._state, self._folder.saver
        if at.step > self._saved.step:
            frozen = {name: state.parameters[name] for name in self._task.frozen}
            if not (
                self._task.stores_frozen_once and all(map(processes.is_at_hand, frozen.values()))
            ):
                frozen = {}
            others = {name: x for name, x in state.parameters.items() if name not in frozen}
            with processes.together():
                self._folder.check_lease()
                self._reporter.checkpoint(at.step, others)
            saver.save(at, others, state.without_weights(), frozen)
        if wait:
            saver.wait()
        self._saved = dataclasses.replace(at)
