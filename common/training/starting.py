"""Where training starts: at its own last checkpoint, at another run's, or from nothing."""

from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.runs.checkpoints import Position
from longloom.common.runs.run_folder import RunFolder
from longloom.common.training.step import TrainState, TrainStep
from longloom.common.training.task import Task


def starting_point(
    task: Task,
    train_step: TrainStep,
    folder: RunFolder,
    other: PathLike | None,
    with_optimizer: bool,
) -> tuple[TrainState, Position]:
    if folder.checkpoints.steps():
        step = folder.checkpoints.find("last")
        log.info(f"Resuming from step {step}.")
        rest = folder.checkpoints.training_state(step, train_step.abstract_state.without_weights())
        state = rest._replace(parameters=folder.checkpoints.parameters(step))
        return train_step.place(state), folder.checkpoints.position(step)
    if other is None:
        return train_step.initial_state(), Position()
    source = RunFolder(other)
    source.describe()
    step = source.checkpoints.find("last" if with_optimizer else "best")
    parameters = source.checkpoints.parameters(step)
    task.abstract_model.check(parameters, f"Step {step} of {other}")
    state = train_step.initial_state(parameters)
    if not with_optimizer:
        return state, Position()
    log.info(f"Going on from step {step}, with its optimizer.")
    # Carried state starts afresh, so the batch and the window may differ from the other run's.
    only_optimizer = TrainState({}, state.optimizer, None, None)  # type: ignore[arg-type]
    optimizer = source.checkpoints.training_state(step, only_optimizer).optimizer
    return train_step.place(state._replace(optimizer=optimizer)), Position(step=step)
