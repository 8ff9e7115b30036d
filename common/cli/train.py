"""The flags that every trainer has, and the settings that they stand for."""

import json
import shlex
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from longloom.common.base import settings
from longloom.common.base.bindings import read_bindings
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags, command
from longloom.common.base.shard import WHOLE
from longloom.common.base.sources import ENCODING_FLAG
from longloom.common.hardware import HARDWARE_FLAGS, Hardware
from longloom.common.parallel.meshes import describe_mesh
from longloom.common.parallel.processes import PROCESS_FLAGS, leads
from longloom.common.training.loop import Outcome, run_training, training_mesh
from longloom.common.training.optimizers import OPTIMIZERS
from longloom.common.training.step import TrainStep
from longloom.common.training.task import Task, with_implied

_SETTING_FLAGS = {
    "training.steps": Flag("steps", int, "The total number of steps, those already done included."),
    "training.minutes": Flag("minutes", float, "A time budget, in place of --steps."),
    "training.batch_size": Flag("batch_size", int, "Rows in a step, over all devices."),
    "training.accumulate": Flag("accumulate", int, "Take a step's rows in this many passes."),
    "schedule.learning_rate": Flag("learning_rate", float, "The peak of the schedule."),
    "optimizer.name": Flag("optimizer", str, f"One of {', '.join(OPTIMIZERS)}."),
    "training.seed": Flag("seed", int, "Decides the first weights, the data order and dropout."),
    "training.eval_every": Flag("eval_every", int, "Steps between held-out evaluations."),
    "training.save_every": Flag("save_every", int, "Steps between checkpoints."),
    "training.profile": Flag("profile", bool, "Save a JAX trace of a few steps in the run folder."),
}


def train_flags(presets: Iterable[str]) -> list[Flag]:
    return [
        Flag("workdir", str, "The run folder, to start or resume. Default: one under runs/."),
        Flag("train", str, "Training data: a file, folder or quoted glob, raw or prepared."),
        Flag("dev", str, "Held-out data. Default: a part of --train, never trained on."),
        ENCODING_FLAG,
        Flag("preset", str, f"One of {', '.join(presets)}."),
        Flag("dry_run", bool, "Print the settings, parameter count and memory, and stop.", False),
        *_SETTING_FLAGS.values(),
        Flag("init_from", str, "A run folder whose best weights start this run."),
        *HARDWARE_FLAGS,
        *PROCESS_FLAGS,
        Flag("gin_file", list, "A file of settings. May be repeated.", []),
        Flag("gin_param", list, "A setting, as NAME=VALUE. May be repeated.", []),
    ]


def with_flags(bound: dict[str, Any], flags: Flags) -> dict[str, Any]:
    """Adds the flags' settings to those from gin. Flags win, and a budget replaces the other."""
    given = {name: getattr(flags, flag.name) for name, flag in _SETTING_FLAGS.items()}
    given = {name: value for name, value in given.items() if value is not None}
    require(not (flags.steps and flags.minutes), "Give --steps or --minutes, not both.")
    passes = {name: bound[name] for name in bound.keys() & {"training.accumulate"}}
    return bound | with_implied(passes | given)


def read_changes(flags: Flags, own: Mapping[str, Flag], start: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `start`, changed by gin in our own names and then by flags, `own` among them."""
    bindings = read_bindings(flags.gin_file, flags.gin_param)
    bound = {**start, **with_implied({name: binding.value for name, binding in bindings.items()})}
    given = {name: getattr(flags, flag.name) for name, flag in own.items()}
    return with_flags(bound, flags) | {k: v for k, v in given.items() if v is not None}


def train_or_describe(
    task: Task,
    hardware: Hardware,
    flags: Flags,
    conclude: Callable[[Outcome], None],
    init_from: PathLike | None = None,
    with_optimizer: bool = False,
) -> None:
    """Ends every `train` tool: a dry run, or training and then `conclude` in the first process."""
    if flags.dry_run:
        _print_dry_run(task, hardware)
        return
    outcome = run_training(task, flags.workdir or None, hardware, init_from, with_optimizer)
    if leads():
        conclude(outcome)


def next_command(family: str, tool: str, outcome: Outcome, arguments: str) -> str:
    workdir = shlex.quote(str(outcome.workdir))
    return f"\nNext:\n  {command(family, tool)} --workdir {workdir} {arguments}\n"


def _print_dry_run(task: Task, hardware: Hardware) -> None:
    """Compiles the last phase's step, without running it, to learn its memory."""
    mesh = training_mesh(task, hardware)
    train_step = TrainStep(task, mesh)
    memory = train_step.compile(task.phases[-1].read(0, WHOLE)).memory_analysis()
    report = {
        "config": settings.flatten(task.config),
        "parameters": task.abstract_model.size,
        "devices": describe_mesh(mesh),
        "state_bytes_per_device": train_step.state_bytes_per_device(),
        "memory_bytes_per_device": memory.argument_size_in_bytes + memory.temp_size_in_bytes,
    }
    print(json.dumps(report, indent=2))
