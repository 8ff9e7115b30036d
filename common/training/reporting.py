"""What the leading process writes and shows as training goes: metrics, progress and a profile."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from longloom.common.base.logs import log
from longloom.common.nn.parameters import Parameters
from longloom.common.parallel.processes import is_at_hand
from longloom.common.runs.checkpoints import Position
from longloom.common.runs.metrics import MetricsLog
from longloom.common.runs.progress import ProgressDisplay
from longloom.common.training import flops
from longloom.common.training.task import Task

_STEPS_BEFORE_PROFILE, _PROFILED_STEPS = 2, 3


class NullReporter:
    """The reporter of the other processes."""

    def step(self, at: Position, metrics: Any, rate: float, seconds: float) -> None:
        pass

    def evaluation(self, step: int, metrics: Mapping[str, Any]) -> None:
        pass

    def checkpoint(self, step: int, parameters: Parameters) -> None:
        pass


class Reporter(NullReporter):
    def __init__(
        self, task: Task, mesh: Mesh, folder: Path, step: int, cleanup: contextlib.ExitStack
    ):
        self._task, self._flops, self._peak = task, flops.per_token(task), flops.peak(mesh)
        self._metrics = cleanup.enter_context(contextlib.closing(MetricsLog(folder, step)))
        self._display = cleanup.enter_context(contextlib.closing(ProgressDisplay()))
        self._profile = cleanup.enter_context(contextlib.ExitStack())
        self._folder, self._first_step = folder, step

    def step(self, at: Position, metrics: Any, rate: float, seconds: float) -> None:
        loss, tokens, norm, more, skipped, scale = metrics
        useful = self._flops * tokens / seconds
        row = {
            **self._task.metrics(loss, tokens, more),
            **({"loss_scale": scale.value} if scale else {}),
            "loss": loss,
            "learning_rate": rate,
            "gradient_norm": norm,
            "skipped": int(skipped),
            "skipped_steps": at.skipped_steps,
            "tokens": tokens,
            "tokens_per_second": round(tokens / seconds, 1),
            "model_flops_per_second": round(useful),
            **({"model_flops_utilization": useful / self._peak} if self._peak else {}),
            "seconds": round(at.seconds, 3),
        }
        self._metrics.write(at.step, "train", row)
        if not skipped:
            progress = self._task.progress(at.step, at.seconds)
            self._display.update(at.step, loss, tokens, seconds, at.seconds, progress)
        if self._task.config.training.profile:
            self._trace(at.step - self._first_step)

    def evaluation(self, step: int, metrics: Mapping[str, Any]) -> None:
        self._metrics.write(step, "dev", metrics)

    def checkpoint(self, step: int, parameters: Parameters) -> None:
        self._metrics.describe_weights(step, {n: x for n, x in parameters.items() if is_at_hand(x)})
        self._metrics.publish()

    def _trace(self, steps_done: int) -> None:
        steps = self._task.config.training.steps
        short = steps and steps - self._first_step <= _STEPS_BEFORE_PROFILE + 1
        if steps_done == (1 if short else _STEPS_BEFORE_PROFILE):
            folder, told = self._metrics.folder / "profile", self._folder / "profile"
            self._profile.callback(log.info, f"Saved a trace in {told}, for XProf or Perfetto.")
            self._profile.enter_context(jax.profiler.trace(folder, create_perfetto_trace=True))
        elif steps_done == _STEPS_BEFORE_PROFILE + _PROFILED_STEPS or (
            self._first_step + steps_done == steps
        ):
            self._profile.close()
