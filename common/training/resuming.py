"""Finds the run that a command has begun, in this release or an earlier one."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from longloom.common.base import settings
from longloom.common.base.errors import UserError
from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.runs.run_folder import RunFolder
from longloom.common.training.config import Config
from longloom.common.training.presets import Presets, origin_of
from longloom.common.training.pretrained import Pretrained
from longloom.common.training.task import Task

_RUNS = Path("runs")


def find_run(
    presets: Presets[Config],
    config: Config,
    open_task: Callable[[Config], Task],
    workdir: PathLike | None,
) -> tuple[Task, RunFolder]:
    """Returns the task to train, and its folder. A run keeps the preset that it began with."""
    named = None if workdir is None else RunFolder(workdir)
    candidates = [named] if named else map(RunFolder, sorted(_RUNS.glob(f"{presets.family}-*")))
    begun = {}
    for folder in candidates:
        with contextlib.suppress(UserError):  # If it is this command's, claiming it says more.
            if folder.checkpoints.steps():
                begun[folder] = settings.flatten(folder.config(presets.family, presets.kind))

    def folder_of(task: Task) -> RunFolder | None:
        run = task.describe()
        for folder in begun:
            is_its_name = named or folder.path.name == run.folder_name(folder.describe())
            if is_its_name and not folder.conflicts(run):
                return folder
        return None

    for former in presets.former_configs(config):
        # Opening a task reads the data, so it is done only if some run has a former value.
        changed = settings.flatten(former).items() - settings.flatten(config).items()
        if any(changed & stored.items() for stored in begun.values()):
            with contextlib.suppress(UserError):
                task = open_task(former)
                if found := folder_of(task):
                    log.info(
                        f"The preset `{origin_of(config).preset}` has changed since {found.path} "
                        "began, or the platform has. The run keeps its settings. A new --workdir "
                        "gets today's."
                    )
                    return task, found
    task = open_task(config)
    for former in presets.former_configs(config):
        if task.pretrained and _shaped(task.pretrained, former, config):
            log.info(
                f"{task.pretrained.name} has the preset's earlier shape, and this run keeps it."
            )
            task = open_task(former)
            break
    run = task.describe()
    return task, named or folder_of(task) or RunFolder(_RUNS / run.folder_name(run.record()))


def _shaped(pretrained: Pretrained, former: Config, config: Config) -> bool:
    """Whether the weights have the model's settings in which a former preset differs."""
    then, now = (settings.section(settings.flatten(x), "model.") for x in (former, config))
    changed = then.items() - now.items()
    return bool(changed) and changed <= pretrained.settings.items()
