"""Scores documents from start to end, with cache, memory and state carried along."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.nn.rngs import RowRngs
from longloom.common.training.scorer import Scorer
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
    model: Decoder, context: Context, batch: Any, rngs: RowRngs
) -> tuple[Array, Array, Context]:
    """Returns each label's loss, whether the model's first guess was right, and the context."""
    prediction, context = model.predict(batch.inputs, batch.start, context, rngs, batch.candidates)
    logits = jax.lax.stop_gradient(prediction).logits()
    chosen = jnp.take_along_axis(logits, batch.labels[..., None], axis=-1)[..., 0]
    return prediction.losses(batch.labels), chosen >= logits.max(axis=-1), context


class LaneScorer(Scorer[Segments]):
    def __init__(
        self, abstract_model: AbstractModel[Decoder], mesh: Mesh, far_context: bool = True
    ):
        def score(parameters: Parameters, context: Context, batch: Segments) -> tuple[Any, Context]:
            model, rngs = abstract_model.bind(parameters), RowRngs.fixed(len(batch.inputs))
            context = context if far_context else model.near_context(context)
            losses, hits, context = token_losses(model, context, batch, rngs)
            return (losses, hits), context

        super().__init__(score, abstract_model, mesh)

    def read(
        self, parameters: Parameters, lanes: Lanes, rows: int, most_steps: int | None = None
    ) -> Iterator[tuple[Segments, tuple[np.ndarray, np.ndarray]]]:
        """Yields each batch with its losses and hits."""
        context = self.abstract_model.bind(self.abstract_model.shapes).empty_context(rows)
        return self(parameters, itertools.islice(lanes, most_steps), context)
