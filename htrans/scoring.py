"""Scores documents from start to end, with cache, memory and state carried along."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from longloom.common import hardware
from longloom.common.hardware import DATA
from longloom.common.noise import Noise
from longloom.common.parameters import Blueprint, Parameters
from longloom.datasets.lanes import Labelling, Lanes, Segments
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
    model: Decoder, context: Context, batch: Segments, noise: Noise
) -> tuple[Array, Array, Context]:
    """Returns each label's loss, whether the model's first guess was right, and the context."""
    logits, context = model(batch.inputs, batch.start, context, noise)  # type: ignore[arg-type]
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
    chosen = jnp.take_along_axis(logits, batch.labels[..., None], axis=-1)[..., 0]
    return losses, chosen >= logits.max(axis=-1), context


class Scorer:
    def __init__(self, blueprint: Blueprint[Decoder], mesh: Mesh):
        def one_segment(parameters: Parameters, context: Context, batch: Segments) -> Any:
            noise = Noise.fixed(len(batch.inputs))
            return token_losses(blueprint.bind(parameters), context, batch, noise)

        specs: Any = (PartitionSpec(), PartitionSpec(DATA), PartitionSpec(DATA))
        mapped = jax.shard_map(
            one_segment, mesh=mesh, in_specs=specs, out_specs=specs[1], check_vma=False
        )
        self._shardings = tuple(NamedSharding(mesh, spec) for spec in specs)
        self._score = hardware.jit(mapped, mesh, in_shardings=self._shardings, donate_argnums=1)
        self._blueprint = blueprint

    def __call__(
        self, parameters: Parameters, lanes: Lanes, most_steps: int | None = None
    ) -> Iterator[tuple[Segments, np.ndarray, np.ndarray]]:
        """Yields each batch with its losses and hits, one step late, to keep the device busy."""
        parameters = jax.device_put(parameters, self._shardings[0])
        context, waiting = None, list[Any]()
        for batch in itertools.islice(lanes, most_steps):
            if context is None:
                empty = self._blueprint.bind(parameters).empty_context(len(batch.inputs))
                context = jax.device_put(empty, self._shardings[1])
            *results, context = self._score(parameters, context, batch)
            yield from jax.device_get(waiting)
            waiting = [(batch, *results)]
        yield from jax.device_get(waiting)
