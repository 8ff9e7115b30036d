"""One optimizer step, compiled for a mesh, and taken in passes if rows are accumulated."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array

from longloom.common.nn import blocks
from longloom.common.nn.layers import LookedUp
from longloom.common.nn.parameters import Parameters
from longloom.common.nn.rngs import RowRngs
from longloom.common.parallel import compiling, meshes
from longloom.common.parallel.meshes import BY_ROWS, DATA, EVERYWHERE, FSDP, ROW_AXES
from longloom.common.training import sparse
from longloom.common.training.loss_scaling import LossScale
from longloom.common.training.optimizers import build_optimizer, gradient_norm
from longloom.common.training.task import Task


class TrainState(NamedTuple):
    parameters: Parameters
    optimizer: Any
    key: Array
    carried: Any
    loss_scale: LossScale | None = None
    squares: Parameters | None = None
    """The optimizer's state for sparse tables."""

    def without_weights(self) -> "TrainState":
        return self._replace(parameters={})


class StepMetrics(NamedTuple):
    loss: Array
    tokens: Array
    gradient_norm: Array
    more: Mapping[str, Array]
    skipped: Array
    loss_scale: LossScale | None


class TrainStep:
    def __init__(self, task: Task, mesh: Mesh):
        self._task, self.mesh = task, mesh
        is_sparse = task.config.optimizer.sparse_rate is not None
        self._sparse = set(task.sparse) - set(task.frozen) if is_sparse else set()
        everywhere, self._by_rows = NamedSharding(mesh, EVERYWHERE), NamedSharding(mesh, BY_ROWS)
        self.abstract_state: TrainState = jax.eval_shape(self._around, task.abstract_model.shapes)
        self._layout = meshes.parameter_layout(task.abstract_model, mesh)
        optimizer = jax.tree.map_with_path(
            self._beside_its_parameter, self.abstract_state.optimizer
        )
        layouts: Any = self._layout, optimizer, everywhere, self._by_rows, everywhere, everywhere
        self.layout = TrainState(*layouts)
        self._splits = meshes.fsdp_splits(task.abstract_model, mesh)
        self._jitted = compiling.jit(
            self._step,
            mesh,
            overlaps=task.loops_over_blocks,
            in_shardings=(self.layout, self._by_rows, everywhere, everywhere),
            out_shardings=(self.layout, everywhere),
            donate_argnums=0,
        )

    def initial_state(self) -> TrainState:
        abstract_model, seed = self._task.abstract_model, self._task.config.training.seed
        given = meshes.place_parameters(self._task.first_parameters(), abstract_model, self.mesh)
        parameters = abstract_model.initialize(seed, given, self._layout)
        return jax.jit(self._around, out_shardings=self.layout)(parameters)

    def place(self, state: TrainState) -> TrainState:
        return meshes.place(state, self.layout)

    def place_batch(self, own_rows: Any) -> Any:
        if self.mesh.is_multi_process:
            return jax.make_array_from_process_local_data(self._by_rows, own_rows)
        return jax.device_put(own_rows, self._by_rows)

    def trace(self, batch: Any) -> Any:
        return self._jitted.trace(self.abstract_state, batch, 0, 0.0)

    def compile(self, batch: Any) -> Any:
        """Returns a function of (state, batch, step, rate) that gives (state, metrics)."""
        return self.trace(batch).lower().compile()

    def gradients(self, state: TrainState, batch: Any, step: int) -> tuple[Array, Parameters]:
        """Returns a step's mean loss and its dense gradients, without taking the step."""

        def means(state: TrainState, batch: Any, step: Array) -> tuple[Array, Parameters]:
            (grads, summed), _ = self._summed(state, batch, step, jnp.float32(1))
            return jax.tree.map(lambda x: x / summed.tokens, (summed.loss, grads))

        return compiling.jit(means, self.mesh)(state, batch, step)

    def state_bytes_per_device(self) -> int:
        """Returns what a device holds of the parameters and the optimizer's state."""
        layouts, arrays = (jax.tree.leaves(x[:2]) for x in (self.layout, self.abstract_state))
        return sum(
            math.prod(at.shard_shape(x.shape)) * x.dtype.itemsize
            for at, x in zip(layouts, arrays, strict=True)
        )

    def _beside_its_parameter(self, path: Any, x: Any) -> NamedSharding:
        name = getattr(path[-1], "key", "")
        if name in self._layout and x.shape == self._task.abstract_model.shapes[name].shape:
            return self._layout[name]
        return NamedSharding(self.mesh, meshes.split_of(name, x.shape, (), self.mesh))

    def _around(self, parameters: Parameters) -> TrainState:
        key = jax.random.key_data(jax.random.key(self._task.config.training.seed))
        optimizer = self._optimizer(1.0).init(self._trained(parameters))
        scale = LossScale.initial() if self._task.config.optimizer.loss_scaling else None
        squares = {name: sparse.initial_squares(parameters[name]) for name in self._sparse}
        return TrainState(parameters, optimizer, key, self._task.initial_carried(), scale, squares)

    def _optimizer(
        self, rate: Array | float, norm: Array | None = None
    ) -> optax.GradientTransformation:
        axes = self._trained(self._task.abstract_model.axes)
        return build_optimizer(self._task.config.optimizer, axes, rate, self._task.undecayed, norm)

    def _trained(self, by_name: Mapping[str, Any]) -> dict[str, Any]:
        """Returns those that get a dense gradient."""
        others = {*self._task.frozen, *self._sparse}
        return {name: value for name, value in by_name.items() if name not in others}

    def _step(
        self, state: TrainState, batch: Any, step: Array, rate: Array
    ) -> tuple[TrainState, StepMetrics]:
        scale = state.loss_scale.value if state.loss_scale else jnp.float32(1)
        (grads, summed), (carried, lookups) = self._summed(state, batch, step, scale)
        tokens = jnp.maximum(summed.tokens, 1)
        grads = jax.tree.map(lambda grad: grad / scale, grads) if state.loss_scale else grads
        norm = gradient_norm(grads) / tokens
        trained: Any = self._trained(state.parameters)
        loss = summed.loss / tokens

        def update(trained: Any, optimizer: Any) -> Any:
            means = jax.tree.map(lambda grad: grad / tokens, grads)
            updates, optimizer = self._optimizer(rate, norm).update(means, optimizer, trained)
            return optax.apply_updates(trained, updates), optimizer

        # A branch, because choosing value by value would keep two copies of the state.
        finite = jnp.isfinite(loss + norm)
        trained, optimizer = jax.lax.cond(finite, update, lambda *x: x, trained, state.optimizer)
        carried = jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, jnp.zeros_like(x)), carried)
        scaled = state.loss_scale and state.loss_scale.next(finite)
        metrics = StepMetrics(loss, summed.tokens, norm, summed.more, ~finite, state.loss_scale)
        parameters, squares, config = state.parameters | trained, {}, self._task.config.optimizer
        for name, (ids, of_rows) in lookups.items():
            assert state.squares
            sparse_rate = rate * (config.sparse_rate or 0)
            table, squares[name] = sparse.update_rows(
                parameters[name], state.squares[name], ids, of_rows / scale, sparse_rate, finite
            )
            if config.sparse_decay and self._task.pretrained is None:
                epochs = summed.tokens / self._task.epoch_tokens
                table = sparse.decayed(table, rate * config.sparse_decay * epochs, step, finite)
            parameters[name] = table
        return TrainState(parameters, optimizer, state.key, carried, scaled, squares), metrics

    def _summed(self, state: TrainState, batch: Any, step: Array, scale: Array) -> Any:
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), step)
        rows = jnp.arange(len(jax.tree.leaves(batch)[0]))
        shared = key, scale, self._sparse_dropout(step)
        return meshes.on_each_group(
            self._on_one_group,
            self.mesh,
            (self._splits, EVERYWHERE, BY_ROWS),
            ((self._trained(self._splits), EVERYWHERE), BY_ROWS),
        )(state.parameters, shared, (rows, state.carried, batch))

    def _sparse_dropout(self, step: Array) -> dict[str, Array]:
        """Returns each table's rate. In the first epoch no row has seen the token it predicts."""
        rate = self._task.config.optimizer.sparse_dropout
        tables = self._sparse if rate else ()
        return {name: jnp.where(step >= self._task.epoch_steps, rate, 0.0) for name in tables}

    def _on_one_group(self, parameters: Parameters, shared: Any, by_rows: Any) -> Any:
        trained, (key, scale, dropout) = self._trained(parameters), shared

        def one_pass(by_rows: Any) -> Any:
            rows, carried, batch = by_rows
            rngs = RowRngs(key, rows, True)

            def loss(trained: Parameters, looked_up: Parameters) -> tuple[Array, Any]:
                used = meshes.gathered_on_use(parameters | trained, self._splits) | looked_up
                for name, rate in dropout.items():
                    used[name] = LookedUp(sparse.dropped(used[name].rows, rate, rngs))
                result = self._task.loss(used, carried, batch, rngs)
                return result[0].loss * scale, result

            ids = self._task.lookups(carried, batch) if self._sparse else {}
            tables = meshes.gathered_on_use(parameters, self._splits)
            looked_up = {name: LookedUp(tables[name][ids[name]]) for name in self._sparse}
            gradient = jax.grad(loss, argnums=(0, 1), has_aux=True)
            (grads, of_rows), (summed, carried_on) = gradient(trained, looked_up)
            lookups = {name: (ids[name], grad.rows) for name, grad in of_rows.items()}
            return (grads, summed), (carried_on, lookups)

        def add_pass(total: Any, by_rows: Any) -> Any:
            (grads, summed), of_rows = one_pass(by_rows)
            return blocks.add_trees(total, grads), (summed, of_rows)

        passes = self._task.config.training.accumulate
        if passes == 1:
            sums, of_rows = one_pass(by_rows)
        else:
            split = jax.tree.map(
                lambda x: x.reshape(passes, len(x) // passes, *x.shape[1:]), by_rows
            )
            grads, (summed, of_rows) = jax.lax.scan(add_pass, blocks.zeros_like(trained), split)
            sums = grads, jax.tree.map(lambda x: x.sum(axis=0), summed)
            of_rows = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), of_rows)
        if meshes.row_groups(self.mesh) == 1:  # Even over one device, a sum copies every gradient.
            return sums, of_rows
        # The gradient of a gathered parameter is already summed over `fsdp`.
        grads = {
            name: jax.lax.psum(grad, DATA if FSDP in self._splits[name] else ROW_AXES)
            for name, grad in sums[0].items()
        }
        return (grads, jax.lax.psum(sums[1], ROW_AXES)), of_rows
