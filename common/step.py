"""One optimizer step, compiled: data-parallel over the mesh, in passes if rows are accumulated."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from longloom.common import blocks, hardware
from longloom.common.hardware import DATA
from longloom.common.loss_scaling import LossScale
from longloom.common.noise import Noise
from longloom.common.optimizers import build_optimizer
from longloom.common.parameters import Parameters
from longloom.common.task import Summed, Task

_EVERYWHERE, _BY_ROWS = PartitionSpec(), PartitionSpec(DATA)


class State(NamedTuple):
    parameters: Parameters
    optimizer: Any
    key: Array
    carried: Any
    loss_scale: LossScale | None = None

    def without_weights(self) -> "State":
        return self._replace(parameters={})


class Figures(NamedTuple):
    loss: Array
    tokens: Array
    gradient_norm: Array
    more: Mapping[str, Array]
    scaling: Mapping[str, Array] = {}


class Stepper:
    def __init__(self, task: Task, mesh: Mesh):
        self._task, self.mesh = task, mesh
        everywhere, self._by_rows = NamedSharding(mesh, _EVERYWHERE), NamedSharding(mesh, _BY_ROWS)
        self._shardings = State(everywhere, everywhere, everywhere, self._by_rows, everywhere)  # type: ignore[arg-type]
        self._jitted = hardware.jit(
            self._step,
            mesh,
            in_shardings=(self._shardings, self._by_rows, everywhere, everywhere),
            out_shardings=(self._shardings, everywhere),
            donate_argnums=0,
        )

    def initial_state(self, parameters: Parameters | None = None) -> State:
        seed = self._task.config.training.seed
        parameters = self._task.blueprint.initialize(
            seed, parameters or self._task.first_parameters()
        )
        return jax.jit(self._around, out_shardings=self._shardings)(parameters)

    def abstract_state(self) -> State:
        return jax.eval_shape(self._around, self._task.blueprint.shapes)

    def place(self, state: State) -> State:
        return jax.device_put(state, self._shardings)

    def place_batch(self, batch: Any) -> Any:
        return jax.device_put(batch, self._by_rows)

    def compile(self, batch: Any) -> Any:
        """Returns a function of (state, batch, step, rate) that gives (state, figures)."""
        return self._jitted.lower(self.abstract_state(), batch, 0, 0.0).compile()

    def _around(self, parameters: Parameters) -> State:
        key = jax.random.key_data(jax.random.key(self._task.config.training.seed))
        optimizer = self._optimizer(1.0).init(self._trained(parameters))
        scale = LossScale.initial() if self._task.config.optimizer.loss_scaling else None
        return State(parameters, optimizer, key, self._task.initial_carried(), scale)

    def _optimizer(self, rate: Array | float) -> optax.GradientTransformation:
        axes = self._trained(self._task.blueprint.axes)
        return build_optimizer(self._task.config.optimizer, axes, rate, self._task.undecayed)

    def _trained(self, by_name: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in by_name.items() if name not in self._task.frozen}

    def _step(self, state: State, batch: Any, step: Array, rate: Array) -> tuple[State, Figures]:
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), step)
        rows = jnp.arange(len(jax.tree.leaves(batch)[0]))
        scale = state.loss_scale.value if state.loss_scale else jnp.float32(1)
        (grads, summed), carried = jax.shard_map(
            self._on_one_device,
            mesh=self.mesh,
            in_specs=(_EVERYWHERE, _EVERYWHERE, _EVERYWHERE, _BY_ROWS),
            out_specs=(_EVERYWHERE, _BY_ROWS),
            check_vma=False,
        )(state.parameters, key, scale, (rows, state.carried, batch))
        tokens = jnp.maximum(summed.tokens, 1)
        grads = jax.tree.map(lambda grad: grad / (tokens * scale), grads)
        trained: Any = self._trained(state.parameters)
        updates, optimizer = self._optimizer(rate).update(grads, state.optimizer, trained)
        trained = optax.apply_updates(trained, updates)
        figures = Figures(summed.loss / tokens, summed.tokens, optax.tree.norm(grads), summed.more)
        after = State(state.parameters | trained, optimizer, state.key, carried)
        return _unless_overflowed(state, after, figures) if state.loss_scale else (after, figures)

    def _on_one_device(self, parameters: Parameters, key: Array, scale: Array, by_rows: Any) -> Any:
        trained = self._trained(parameters)

        def one_pass(by_rows: Any) -> Any:
            rows, carried, batch = by_rows

            def loss(trained: Parameters) -> tuple[Array, tuple[Summed, Any]]:
                result = self._task.loss(
                    parameters | trained, carried, batch, Noise(key, rows, True)
                )
                return result[0].loss * scale, result

            grads, (summed, carried_on) = jax.grad(loss, has_aux=True)(trained)
            return (grads, summed), carried_on

        def add_pass(total: Any, by_rows: Any) -> Any:
            (grads, summed), carried = one_pass(by_rows)
            return blocks.add_trees(total, grads), (summed, carried)

        passes = self._task.config.training.accumulate
        if passes == 1:
            sums, carried = one_pass(by_rows)
        else:
            split = jax.tree.map(lambda x: x.reshape(passes, -1, *x.shape[1:]), by_rows)
            grads, (summed, carried) = jax.lax.scan(add_pass, blocks.zeros_like(trained), split)
            sums = grads, jax.tree.map(lambda x: x.sum(axis=0), summed)
            carried = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), carried)
        # Even over one device, the sum would copy every gradient.
        return jax.lax.psum(sums, DATA) if self.mesh.size > 1 else sums, carried


def _unless_overflowed(before: State, after: State, figures: Figures) -> tuple[State, Figures]:
    """A step whose gradient overflowed changes nothing but the scale."""
    scale, finite = before.loss_scale, jnp.isfinite(figures.gradient_norm)
    assert scale
    parameters, optimizer = optax.tree.where(finite, after[:2], before[:2])
    norm = jnp.where(finite | scale.exhausted, figures.gradient_norm, 0)
    scaling = {"loss_scale": scale.value, "skipped": 1 - finite.astype(jnp.int32)}
    after = after._replace(
        parameters=parameters, optimizer=optimizer, loss_scale=scale.next(finite)
    )
    return after, figures._replace(gradient_norm=norm, scaling=scaling)
