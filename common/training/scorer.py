"""The one scorer: it takes a model's batches through a mesh, for every kind of evaluation."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import jax
from jax.sharding import Mesh, NamedSharding

from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.parallel import compiling, meshes
from longloom.common.parallel.meshes import BY_ROWS

Batch = TypeVar("Batch")


class Scorer(Generic[Batch]):
    def __init__(
        self,
        score: Callable[[Parameters, Any, Batch], tuple[Any, Any]],
        abstract_model: AbstractModel[Any],
        mesh: Mesh,
    ):
        """Like `Task.loss`, `score` takes carried state and returns it after its results.

        All three, and the batch, have rows as their first axis.
        """
        splits = meshes.fsdp_splits(abstract_model, mesh)

        def on_group(parts: Parameters, carried: Any, batch: Batch) -> tuple[Any, Any]:
            return score(meshes.gathered_on_use(parts, splits), carried, batch)

        mapped = meshes.on_each_group(on_group, mesh, (splits, BY_ROWS, BY_ROWS), BY_ROWS)
        outputs = meshes.readable(mesh), NamedSharding(mesh, BY_ROWS)
        self._score = compiling.jit(mapped, mesh, out_shardings=outputs, donate_argnums=1)
        self.abstract_model, self.mesh = abstract_model, mesh

    def __call__(
        self, parameters: Parameters, batches: Iterable[Batch], carried: Any = None
    ) -> Iterator[tuple[Batch, Any]]:
        """Yields each batch with its results, one batch late, so that the devices have work."""
        parameters = meshes.place_parameters(parameters, self.abstract_model, self.mesh)
        carried = meshes.place_rows(carried, self.mesh)
        waiting: list[tuple[Batch, Any]] = []
        for batch in batches:
            results, carried = self._score(parameters, carried, meshes.place_rows(batch, self.mesh))
            yield from jax.device_get(waiting)
            waiting = [(batch, results)]
        yield from jax.device_get(waiting)
