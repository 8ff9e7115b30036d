"""GPTSAN's part in the training loop: its batches, its loss, and the metrics of its experts."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from longloom.common.base import settings
from longloom.common.base.errors import require, suggestion
from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.hardware import Hardware
from longloom.common.language.tally import summarize
from longloom.common.nn.parameters import Parameters
from longloom.common.nn.rngs import RowRngs
from longloom.common.training.presets import origin_of
from longloom.common.training.pretrained import Pretrained
from longloom.common.training.task import Evaluator, LossSum, Phase, Task
from longloom.datasets.gptsan.layout import NO_LABEL
from longloom.datasets.gptsan.sources import class_numbers
from longloom.datasets.gptsan.store import Records
from longloom.datasets.records import open_records
from longloom.datasets.text.opening import default_text
from longloom.datasets.text.rows import batch_reader, epochs
from longloom.spout_lm import loss, spout
from longloom.spout_lm.compat.weight_names import tensorflow_name
from longloom.spout_lm.config import AUTO, FAMILY, SpoutConfig
from longloom.spout_lm.model import abstract_model
from longloom.spout_lm.pretrained import (
    config_of,
    fitting_tokenizer,
    open_pretrained,
    usual_settings,
)
from longloom.spout_lm.scoring import RecordScorer, Row, as_row, own_steering
from longloom.tokenize.plain_ids import PlainIds
from longloom.tokenize.tokenizer import Tokenizer


class SpoutTask(Task):
    family = FAMILY
    config: SpoutConfig
    tied = ("words",)
    memory_advice = "Raise --accumulate, or lower --batch_size or --sequence_length."

    def __init__(
        self,
        config: SpoutConfig,
        *,
        data: PathLike | None,
        dev: PathLike | None,
        tokenizer: Tokenizer | None,
        init_from: PathLike | None,
        hardware: Hardware,
        **reading: Any,
    ):
        self.pretrained = base = None if init_from is None else open_pretrained(init_from)
        if base:
            config = _inheriting(config, base)
            tokenizer = fitting_tokenizer(base, tokenizer) or PlainIds(config.model.vocab_size)
        data = default_text() if data is None else data
        records = open_records(
            data, tokenizer, config.data, any_length=config.any_length, **reading
        )
        if base and records.tokenizer.has_text:
            fitting_tokenizer(base, records.tokenizer.base)
        if dev is None:
            train, self._dev = records.hold_out("--train")
        else:
            train = records
            self._dev = open_records(dev, records.tokenizer.base, records.layout, **reading)
        self.config = config = _fitted(config, records, hardware.dtype)
        self.abstract_model = abstract_model(config.model, hardware.dtype)
        ours = {tensorflow_name(name): name for name in self.abstract_model.shapes}
        for name in config.frozen:
            require(name in ours, f"{name} is no parameter to freeze. {suggestion(name, ours)}")
        self.frozen = {ours[name] for name in config.frozen}
        require(
            len(self.frozen) < len(ours), "Every parameter is frozen: nothing is left to train."
        )
        self.undecayed = {own for name, own in ours.items() if "bias" in name}
        self.fingerprints = {
            "tokenizer": records.tokenizer.fingerprint,
            "train": records.fingerprint,
            "dev": "held out" if dev is None else self._dev.fingerprint,
        }
        log.info(f"{len(train):,} records to train on, and {len(self._dev):,} held out.")
        steering = own_steering(config, train, "--train")
        self._dev_steering = own_steering(config, self._dev, "--dev")

        def row(number: int) -> Row:
            record = train[number]
            return as_row(record, train.tokenizer, steering(record.i))

        self.epoch_steps = len(train) / config.training.batch_size
        rows = epochs(len(train), config.training.seed).map(row)
        self.phases = [
            Phase(0.0, config.data.length, batch_reader(rows, config.training.batch_size))
        ]

    def first_parameters(self) -> Parameters:
        """A spout that the base model lacks is drawn, and one that is not wanted is left out."""
        tensors = self.pretrained.tensors() if self.pretrained else ()
        return {name: x for name, x in tensors if name in self.abstract_model.shapes}

    def loss(
        self, parameters: Parameters, carried: None, batch: Row, rngs: RowRngs
    ) -> tuple[LossSum, None]:
        model, config = self.abstract_model.bind(parameters), self.config.model
        inputs, labels = batch
        if inputs.spout is not None:
            vectors = spout.with_noise(config, inputs.spout, rngs.fork(config.layers))
            inputs = inputs._replace(spout=vectors)
        outputs, routings = model(inputs, rngs)
        features = model.features(outputs[-1]).reshape(labels.size, -1)
        total = loss.summed_loss(
            features, model.words[...], model.output_bias[...], labels.ravel(), config.z_loss
        )
        counts = (labels != NO_LABEL).sum(axis=1)
        if not routings:
            return LossSum(total, counts.sum()), None
        load, dropped, balance = jax.tree.map(lambda *parts: jnp.stack(parts), *routings)
        # A row counts as much as it has labels, so that no sum depends on the mesh.
        auxiliary = config.balance_loss * (balance * counts).sum()
        more = {"load": load, "dropped": dropped.sum(), "auxiliary": auxiliary}
        total += auxiliary - jax.lax.stop_gradient(auxiliary)  # Only its gradient counts.
        return LossSum(total, counts.sum(), more), None

    def metrics(self, loss: float, tokens: int, more: Mapping[str, Any]) -> dict[str, float]:
        if not more:
            return {}
        load = np.array(more["load"])
        shares = load / max(load[0].sum(), 1)
        return {
            "auxiliary_loss": more["auxiliary"] / max(tokens, 1),
            "dropped_share": more["dropped"] / max(int(load.sum()), 1),
            "expert_load_most": float(shares.max()),
            "expert_load_least": float(shares.min()),
        }

    def evaluator(self, mesh: Mesh) -> Evaluator:
        dev, scorer = self._dev, RecordScorer(self.abstract_model, mesh)
        most = math.ceil(self.config.training.eval_tokens / dev.layout.length)
        if most < len(dev):
            log.info(f"Held-out metrics cover {most:,} of those (training.eval_tokens).")
            dev = dev.select(np.linspace(0, len(dev) - 1, most).astype(int))

        def evaluate(parameters: Parameters, step: int) -> dict[str, Any]:
            nats, tokens, text_bytes = scorer.read(parameters, dev, self._dev_steering).sum(0)
            require(tokens, "No held-out record has a label. Give a --dev with more text.")
            return summarize(float(nats), int(tokens), int(text_bytes))

        return evaluate

    def save_assets(self, folder: Path) -> None:
        self._dev.tokenizer.save(folder / "tokenizer")


def _inheriting(config: SpoutConfig, base: Pretrained) -> SpoutConfig:
    """The base decides the sizes, and the rules and the spout unless the user has."""
    given = origin_of(config).given
    usual = {name: value for name, value in usual_settings(base).items() if name not in given}
    kind = config_of(base).model.spout if config.model.spout == AUTO else config.model.spout
    return settings.override(config, {**base.sizes, **usual, "model.spout": kind})


def _fitted(config: SpoutConfig, records: Records, dtype: str) -> SpoutConfig:
    """Fills in what the data and the precision decide."""
    model, length = config.model, records.layout.length
    require(
        length <= (model.context or length),
        f"Records of {length:,} ids go past the position table: model.context={model.context}.",
    )
    automatic = "onehot" if records.classes else spout.NONE
    known = set(config.classes) >= set(records.classes)
    changes = {
        "model.vocab_size": max(model.vocab_size, records.tokenizer.vocab_size),
        "model.context": model.context or length,
        "model.spout": automatic if model.spout == AUTO else model.spout,
        "classes": config.classes if known and records.classes else records.classes,
        "optimizer.loss_scaling": config.optimizer.loss_scaling or dtype == "float16",
    }
    config = settings.override(dataclasses.replace(config, data=records.layout), changes)
    if size := spout.onehot_size(config.model):
        numbers = class_numbers(config.classes).values()
        if records.ours and not numbers:
            log.warning("The data has no classes, so a record's number decides its spout.")
        if len({number % size for number in numbers}) < len(numbers):
            log.warning(
                f"Some classes share one of the spout's {size} places. Raise model.spout_size."
            )
    return config
