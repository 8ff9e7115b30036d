"""Where training starts: at its own last checkpoint, at pretrained weights, or from nothing."""

import jax

from longloom.common.base.logs import log
from longloom.common.runs.checkpoints import Checkpoints, Position
from longloom.common.training.loss_scaling import LossScale
from longloom.common.training.step import TrainState, TrainStep
from longloom.common.training.task import Task


def starting_point(
    task: Task, train_step: TrainStep, checkpoints: Checkpoints
) -> tuple[TrainState, Position]:
    if checkpoints.steps():
        step = checkpoints.find("last")
        log.info(f"Resuming from step {step}.")
        like, layout = train_step.abstract_state.without_weights(), train_step.layout
        of_arrays = jax.tree.broadcast(layout.without_weights(), like)
        # Only a run in float16 has stored a loss scale.
        state = checkpoints.training_state(
            step, like, {"loss_scale": LossScale.initial()}, of_arrays
        )
        # What is carried has the precision of the products, which may have changed.
        carried = jax.tree.map(lambda x, own: x.astype(own.dtype), state.carried, like.carried)
        state = state._replace(
            carried=carried, parameters=checkpoints.parameters(step, layout.parameters)
        )
        return train_step.place(state), checkpoints.position(step)
    state = train_step.initial_state()
    if task.pretrained is None or task.pretrained.optimizer is None:
        return state, Position()
    # Carried state starts afresh, so the batch and the window may differ from the other run's.
    step, optimizer = task.pretrained.optimizer(state.optimizer)
    log.info(f"Going on from step {step}, with its optimizer.")
    return train_step.place(state._replace(optimizer=optimizer)), Position(step=step)
