"""Puts one family through its paces on some hardware, beside one CPU device in float32."""

import dataclasses
import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from longloom.common.base import settings
from longloom.common.base.flags import parse_flags
from longloom.common.base.shard import WHOLE
from longloom.common.cli.family import Family
from longloom.common.cli.train import resolve, train_flags
from longloom.common.hardware import Hardware
from longloom.common.nn.parameters import Parameters
from longloom.common.parallel.meshes import row_groups
from longloom.common.runs.metrics import METRICS_FILE, read_rows
from longloom.common.training.loop import training_mesh
from longloom.common.training.memory import peak_bytes
from longloom.common.training.starting import starting_point
from longloom.common.training.step import TrainStep

Row = dict[str, Any]

_FIRST_STEPS, _STEPS = 4, 100
_ROWS = 8
_SHARED_FLAGS = (
    "--preset=tiny",
    "--gin_param=schedule.factors='constant'",
    "--gin_param=training.evaluations=1",
    "--gin_param=training.eval_tokens=1024",
)
# The most relative error of the loss, and of any parameter's gradient.
_TOLERANCES = {"float32": (1e-4, 2e-3), "bfloat16": (1e-2, 0.15)}
_NEGLIGIBLE = 0.02  # A gradient's error is weighed against at least this share of the whole norm.


class Trial(NamedTuple):
    """A task that a tiny model learns in a hundred steps."""

    write_data: Callable[[Path], Path]
    flags: Sequence[str]
    use: str
    """What is done with the trained model: `decode` or `tag`."""
    ask: Callable[[Any], str]
    expected: str


def check_family(
    family: Family[Any], trial: Trial, hardware: Hardware, folder: Path
) -> Iterator[Row]:
    rows = _ROWS * row_groups(hardware.build_mesh(0)) if hardware.mesh else _ROWS
    words = [*_SHARED_FLAGS, *trial.flags, f"--train={trial.write_data(folder)}"]
    words += [f"--batch_size={rows}", f"--dtype={hardware.dtype}", f"--steps={_FIRST_STEPS}"]
    config, arguments = resolve(family, parse_flags(train_flags(family), words))
    run = folder / "run"
    arguments |= {"workdir": run, "hardware": hardware}
    family.train(config, **arguments)

    on_cpu = arguments | {"hardware": Hardware(platform="cpu", mesh="data=1")}
    ours, reference = (_gradients(family, config, x) for x in (arguments, on_cpu))
    yield from _compared(ours, reference, *_TOLERANCES[hardware.dtype])

    family.train(settings.override(config, {"training.steps": _STEPS}), **arguments)
    steps = [row for row in read_rows(run / METRICS_FILE) if row["split"] == "train"]
    yield _training(steps, hardware)
    error = abs(steps[_FIRST_STEPS]["loss"] / ours.loss - 1)
    is_whole = [row["step"] for row in steps] == list(range(1, _STEPS + 1))
    passed = is_whole and error < _TOLERANCES[hardware.dtype][0]
    yield {"name": "resume", "passed": passed, "loss_error": error}

    found = trial.ask(family.load(run, checkpoint="last", hardware=hardware))
    yield {"name": trial.use, "passed": found == trial.expected, "output": found}


@dataclasses.dataclass(frozen=True)
class _Gradients:
    loss: float
    grads: Parameters


def _gradients(family: Family[Any], config: Any, arguments: dict[str, Any]) -> _Gradients:
    """Returns those of the step that follows the last checkpoint."""
    task, folder = family.prepare(config, **arguments)
    train_step = TrainStep(task, training_mesh(task, arguments["hardware"]))
    state, position = starting_point(task, train_step, folder.checkpoints)
    batch = train_step.place_batch(task.phases[0].read(position.step, WHOLE))
    loss, grads = jax.device_get(train_step.gradients(state, batch, position.step))
    return _Gradients(float(loss), grads)


def _compared(
    ours: _Gradients, reference: _Gradients, loss_tolerance: float, tolerance: float
) -> Iterator[Row]:
    error = abs(ours.loss / reference.loss - 1)
    yield {"name": "loss", "passed": error < loss_tolerance, "loss": ours.loss, "error": error}
    norms = {name: np.linalg.norm(grad) for name, grad in reference.grads.items()}
    least = _NEGLIGIBLE * np.linalg.norm(list(norms.values()))
    errors = {
        name: float(np.linalg.norm(ours.grads[name] - grad) / max(norms[name], least))
        for name, grad in reference.grads.items()
    }
    worst = max(errors, key=errors.__getitem__)
    passed = all(error < tolerance for error in errors.values())
    yield {"name": "gradients", "passed": passed, "error": errors[worst], "parameter": worst}


def _training(steps: list[Row], hardware: Hardware) -> Row:
    def median(name: str) -> float | None:
        return statistics.median(row[name] for row in steps) if name in steps[0] else None

    first, last = steps[0]["loss"], steps[-1]["loss"]
    return {
        "name": "train",
        "passed": not steps[-1]["skipped_steps"] and last < first / 2,
        "first_loss": first,
        "last_loss": last,
        "tokens_per_second": median("tokens_per_second"),
        "model_flops_per_second": median("model_flops_per_second"),
        "utilization": median("model_flops_utilization"),
        "peak_memory_bytes": peak_bytes(hardware.start()),
    }
