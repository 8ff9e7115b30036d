"""Records as the model's rows, and their loss without dropout or jitter."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from longloom.common.base.errors import require, suggestion
from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.nn.rngs import RowRngs
from longloom.common.training.scorer import Scorer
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


class RecordScorer(Scorer[tuple[Row, Any]]):
    def __init__(
        self, abstract_model: AbstractModel[Gptsan], mesh: Mesh, batch_size: int | None = None
    ):
        def score(parameters: Parameters, carried: None, rows: tuple[Row, Any]) -> Any:
            (inputs, labels), fresh = rows
            model, rngs = abstract_model.bind(parameters), RowRngs.fixed(len(labels))
            if fresh is not None:
                inputs = inputs._replace(spout=spout.with_noise(model.config, fresh, rngs))
            features = model.features(model(inputs, rngs).outputs[-1]).reshape(labels.size, -1)
            nats = loss.token_losses(
                features, model.words[...], model.output_bias[...], labels.ravel()
            )
            return nats.reshape(labels.shape).sum(axis=1), None

        super().__init__(score, abstract_model, mesh)
        self._batch_size = batch_size

    def read(
        self, parameters: Parameters, records: Records, steering: Steering, noisy: bool = True
    ) -> np.ndarray:
        """Returns each record's loss in nats, tokens and bytes. End tokens are not scored.

        If `noisy`, the random part of a spout is one fixed draw.
        """
        ids, devices = records.tokenizer, self.mesh.size
        per_device = max(1, _TOKENS_PER_DEVICE // records.layout.length)
        size = min(self._batch_size or devices * per_device, len(records))
        size += -size % devices

        def row(number: int) -> Row:
            record = records[number]
            labels = np.where(record.y == ids.end_id, NO_LABEL, record.y)
            return as_row(record._replace(y=labels), ids, steering(record.i))

        def batch(start: int) -> tuple[Row, Any]:
            rows = [row(number) for number in range(start, min(start + size, len(records)))]
            filler = rows[0]._replace(labels=np.full_like(rows[0].labels, NO_LABEL))
            stacked = stack(rows + [filler] * (size - len(rows)))
            return stacked, stacked.inputs.spout if noisy else None

        sums = []
        for (rows, _), losses in self(parameters, map(batch, range(0, len(records), size))):
            for labels, nats in zip(rows.labels, losses, strict=True):
                scored = labels[labels != NO_LABEL]
                sums.append((nats, len(scored), len(ids.decode(scored))))
        return np.array(sums[: len(records)], float)
