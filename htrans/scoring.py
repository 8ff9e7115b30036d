"""Scores documents from start to end, with cache, memory and state carried along."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array

from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.nn.rngs import RowRngs
from longloom.common.parallel import compiling, meshes
from longloom.common.parallel.meshes import BY_ROWS, EVERYWHERE
from longloom.datasets.text.lanes import Labelling, Lanes, Segments
from longloom.htrans.config import ModelConfig
from longloom.htrans.model import Context, Decoder


def labelling(config: ModelConfig, markers: Any = ((), ()), training: bool = False) -> Labelling:
    start_token = "no_start_token" not in config.quirks
    return Labelling(
        segment=config.segment,
        start_token=start_token,
        end_token=training and start_token,
        score_first="unscored_first" not in config.quirks,
        markers=markers,
    )


def token_losses(
    model: Decoder, context: Context, batch: Segments, rngs: RowRngs
) -> tuple[Array, Array, Context]:
    """Returns each label's loss, whether the model's first guess was right, and the context."""
    logits, context = model(batch.inputs, batch.start, context, rngs)  # type: ignore[arg-type]
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
    chosen = jnp.take_along_axis(logits, batch.labels[..., None], axis=-1)[..., 0]
    return losses, chosen >= logits.max(axis=-1), context


class Scorer:
    def __init__(self, abstract_model: AbstractModel[Decoder], mesh: Mesh):
        def one_segment(parameters: Parameters, context: Context, batch: Segments) -> Any:
            rngs = RowRngs.fixed(len(batch.inputs))
            return token_losses(abstract_model.bind(parameters), context, batch, rngs)

        mapped = meshes.on_each_group(one_segment, mesh, (EVERYWHERE, BY_ROWS, BY_ROWS), BY_ROWS)
        outputs = *[meshes.readable(mesh)] * 2, NamedSharding(mesh, BY_ROWS)
        self._score = compiling.jit(mapped, mesh, out_shardings=outputs, donate_argnums=1)
        self._mesh = mesh
        self._abstract_model = abstract_model

    def __call__(
        self, parameters: Parameters, lanes: Lanes, most_steps: int | None = None
    ) -> Iterator[tuple[Segments, np.ndarray, np.ndarray]]:
        """Yields each batch with its losses and hits, one step late, to keep the device busy."""
        parameters = meshes.place_parameters(parameters, self._abstract_model, self._mesh)
        context, waiting = None, list[Any]()
        for batch in itertools.islice(lanes, most_steps):
            if context is None:
                empty = self._abstract_model.bind(self._abstract_model.shapes).empty_context(
                    len(batch.inputs)
                )
                context = meshes.place_rows(empty, self._mesh)
            *results, context = self._score(
                parameters, context, meshes.place_rows(batch, self._mesh)
            )
            yield from jax.device_get(waiting)
            waiting = [(batch, *results)]
        yield from jax.device_get(waiting)
