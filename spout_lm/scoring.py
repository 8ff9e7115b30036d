"""Records as the model's rows, and their loss without any training noise."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from longloom.common.base.errors import require, suggestion
from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.nn.rngs import RowRngs
from longloom.common.parallel import meshes
from longloom.datasets.gptsan.layout import NO_LABEL, Record
from longloom.datasets.gptsan.sources import class_numbers
from longloom.datasets.gptsan.store import Records
from longloom.spout_lm import loss, spout
from longloom.spout_lm.config import SpoutConfig
from longloom.spout_lm.model import Gptsan, Inputs
from longloom.tokenize.controls import ControlTokenizer

_TOKENS_PER_DEVICE = 2048
# Gives a record's vector, from its feature `i`.
Steering = Callable[[int], np.ndarray | None]


class Row(NamedTuple):
    inputs: Inputs
    labels: Any


def as_row(record: Record, tokenizer: ControlTokenizer, vector: np.ndarray | None) -> Row:
    real = record.x != tokenizer.padding
    fields: Any = np.int32(record.x), real, np.int32(record.num_input), vector
    return Row(Inputs(*fields), np.int32(record.y))


def stack(rows: list[Row]) -> Row:
    return jax.tree.map(lambda *parts: np.stack(parts), *rows)


def own_steering(config: SpoutConfig, records: Records, source: object) -> Steering:
    """Each record gets the spout of its class, which is known by its name if it has one."""
    if config.model.spout == spout.NONE:
        return lambda _: None
    ours, numbers = class_numbers(config.classes), {}
    if ours and config.model.spout != "uniform":
        require(
            records.classes or not records.ours,
            f"{source} has no classes, and the model has: {', '.join(list(ours)[:12])}. Sort the "
            "files into sub-folders of those names, or give --spout.",
        )
        for name, number in class_numbers(records.classes).items():
            require(name in ours, f"{source}: {name} is no class. {suggestion(name, ours)}")
            numbers[number] = ours[name]
    return lambda i: spout.fixed_part(config.model, numbers.get(i, i))


class Scorer:
    def __init__(
        self, abstract_model: AbstractModel[Gptsan], mesh: Mesh, batch_size: int | None = None
    ):
        def summed(parameters: Parameters, rows: tuple[Row, Any]) -> Any:
            (inputs, labels), fresh = rows
            model, rngs = abstract_model.bind(parameters), RowRngs.fixed(len(labels))
            if fresh is not None:
                inputs = inputs._replace(spout=spout.with_noise(model.config, fresh, rngs))
            features = model.features(model(inputs, rngs).outputs[-1]).reshape(labels.size, -1)
            nats = loss.token_losses(
                features, model.words[...], model.output_bias[...], labels.ravel()
            )
            return nats.reshape(labels.shape).sum(axis=1)

        self._summed = meshes.by_rows(summed, mesh)
        self._devices, self._batch_size = mesh.size, batch_size

    def __call__(
        self, parameters: Parameters, records: Records, steering: Steering, noisy: bool = True
    ) -> np.ndarray:
        """Returns each record's loss in nats, tokens and bytes. End tokens are not scored.

        If `noisy`, the random part of a spout is one fixed draw.
        """
        ids, per_device = records.tokenizer, max(1, _TOKENS_PER_DEVICE // records.layout.length)
        size = min(self._batch_size or self._devices * per_device, len(records))
        size += -size % self._devices
        counts, nats = [], []
        for start in range(0, len(records), size):
            rows = []
            for record in map(records.__getitem__, range(start, min(start + size, len(records)))):
                labels = np.where(record.y == ids.end_id, NO_LABEL, record.y)
                rows.append(as_row(record._replace(y=labels), ids, steering(record.i)))
                scored = labels[labels != NO_LABEL]
                counts.append((len(scored), len(ids.decode(scored))))
            filler = rows[0]._replace(labels=np.full_like(rows[0].labels, NO_LABEL))
            batch = stack(rows + [filler] * (size - len(rows)))
            nats.append(self._summed(parameters, (batch, batch.inputs.spout if noisy else None)))
            jax.block_until_ready(nats[-2:-1])  # One batch waits while another is computed.
        return np.column_stack([np.concatenate(nats, dtype=float)[: len(records)], counts])
