"""Where training starts: at its own last checkpoint, at another run's, or from nothing."""

from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.checkpoints import Position
from longloom.common.run_folder import RunFolder
from longloom.common.step import State, Stepper
from longloom.common.task import Task


def starting_point(
    task: Task, stepper: Stepper, folder: RunFolder, other: PathLike | None, with_optimizer: bool
) -> tuple[State, Position]:
    if folder.checkpoints.steps():
        step = folder.checkpoints.find("last")
        log.info(f"Resuming from step {step}.")
        rest = folder.checkpoints.training_state(step, stepper.abstract_state.without_weights())
        state = rest._replace(parameters=folder.checkpoints.parameters(step))
        return stepper.place(state), folder.checkpoints.position(step)
    if other is None:
        return stepper.initial_state(), Position()
    source = RunFolder(other)
    source.describe()
    step = source.checkpoints.find("last" if with_optimizer else "best")
    parameters = source.checkpoints.parameters(step)
    task.blueprint.check(parameters, f"Step {step} of {other}")
    state = stepper.initial_state(parameters)
    if not with_optimizer:
        return state, Position()
    log.info(f"Going on from step {step}, with its optimizer.")
    # Carried state starts afresh, so the batch and the window may differ from the other run's.
    only_optimizer = State({}, state.optimizer, None, None)  # type: ignore[arg-type]
    optimizer = source.checkpoints.training_state(step, only_optimizer).optimizer
    return stepper.place(state._replace(optimizer=optimizer)), Position(step=step)
