"""The tagger's part in the training loop: its batches, its loss, and its accuracy on dev."""

import math
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from longloom.common.base import settings
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.base.remote import local
from longloom.common.base.shard import Shard
from longloom.common.hardware import Hardware
from longloom.common.nn.parameters import Parameters
from longloom.common.nn.rngs import RowRngs
from longloom.common.training.pretrained import open_run
from longloom.common.training.task import Evaluator, LossSum, Phase, Task
from longloom.datasets.store.splits import held_out_groups
from longloom.tagger.config import FAMILY, TaggerConfig
from longloom.tagger.conllu import read_sentences
from longloom.tagger.encoder import ENCODER_SIZE, Encoder, find_encoder
from longloom.tagger.features import stored_vectors
from longloom.tagger.model import SHARES, abstract_model
from longloom.tagger.prediction import Predictor, label_log_probs
from longloom.tagger.presets import PRESETS
from longloom.tagger.scoring import METRICS, Scorer
from longloom.tagger.tag_sets import UNLABELLED
from longloom.tagger.treebank import Treebank
from longloom.tagger.vocabularies import VOCABULARIES_FILE, Vocabularies
from longloom.tagger.words import Batch, Words

ENCODER_FOLDER = "encoder"
_HELD_OUT_ONE_IN = 10


class TaggingTask(Task):
    family = FAMILY
    config: TaggerConfig
    frozen = (SHARES,)
    free_settings = ("data.step_factor",)

    def __init__(
        self,
        config: TaggerConfig,
        *,
        data: PathLike,
        dev: PathLike | None,
        init_from: PathLike | None,
        encoding: str,
        hardware: Hardware,
    ):
        self.config, self._dtype = config, hardware.dtype
        self.pretrained = None if init_from is None else open_run(PRESETS, init_from)
        self._train, self._dev = _read_splits(data, dev, encoding)
        self.holds_out = self._dev is not self._train
        self.fingerprints = {"train": self._train.fingerprint(), "dev": self._dev.fingerprint()}
        if init_from is None:
            vocabularies = Vocabularies.of(self._train, config, data)
        else:
            log.info(f"The words and tags are those of {init_from}. Other tags are not learned.")
            vocabularies = Vocabularies.read(local(init_from), config)
        self._encoder = None
        if config.model.encoder:
            folder = self._encoder_folder(config.model.encoder)
            self._encoder = Encoder(folder, hardware.build_mesh(ENCODER_SIZE))
            self.fingerprints["encoder"] = self._encoder.fingerprint.whole
            self.former_fingerprints = {"encoder": self._encoder.fingerprint.of_ends}
        self._use(vocabularies)
        rows, training = config.data, config.training
        self._layout, epoch = self._train_words.packer.shuffled(
            rows.row_words, training.batch_size, rows.packed, training.seed
        )
        if rows.step_factor:
            steps = round(rows.step_factor * math.sqrt(epoch))
            self.config = settings.override(config, {"training.steps": steps})
        self.phases = [Phase(0.0, rows.row_words, self._batch)]

    def first_parameters(self) -> Parameters:
        return super().first_parameters() or {SHARES: self._vocabularies.tags.shares()}

    def loss(
        self, parameters: Parameters, carried: None, batch: Batch, rngs: RowRngs
    ) -> tuple[LossSum, None]:
        assert batch.labels is not None
        log_probs = self.abstract_model.bind(parameters)(batch, rngs)
        labelled = batch.labels != UNLABELLED
        smoothing = self.config.model.label_smoothing
        uniform = jnp.stack([column.mean(axis=-1) for column in log_probs], axis=-1)
        nats = -(1 - smoothing) * label_log_probs(log_probs, batch.labels) - smoothing * uniform
        return LossSum(nats.sum(where=labelled), (batch.positions >= 0).sum()), None

    def evaluator(self, mesh: Mesh) -> Evaluator:
        lexicon, tags = self._vocabularies
        words = self._words(self._dev)
        predictor = Predictor(self.abstract_model, tags, mesh)
        seen = [form in lexicon for form in self._dev.forms]

        def evaluate(parameters: Parameters, _: int) -> dict[str, Any]:
            predicted = predictor(parameters, words)
            names = tags.names(predicted.tags)
            scorer = Scorer(list(names))
            scorer.add(self._dev.analyses, names, seen)
            scores = scorer.scores()
            metrics = {name: scores[name] for name in METRICS.values() if scores[name] is not None}
            require(metrics, "--dev has none of the columns that --train has.")
            first = zip(next(self._dev.sentences()), *names.values(), strict=False)
            sample = "\n".join(map("\t".join, first))
            return {"loss": float(predicted.nats.mean()), **metrics, "sample": sample}

        return evaluate

    def error(self, dev: Mapping[str, float]) -> float:
        return 100 - statistics.mean(dev[name] for name in METRICS.values() if name in dev)

    def save_assets(self, folder: Path) -> None:
        self._vocabularies.write(folder)
        if self._encoder:
            self._encoder.save(folder / ENCODER_FOLDER)

    def load_assets(self, folder: Path) -> None:
        """A run keeps its ids, even if today's would differ for the same treebank."""
        if (folder / VOCABULARIES_FILE).exists():
            self._use(Vocabularies.read(folder, self.config))

    def _use(self, vocabularies: Vocabularies) -> None:
        self._vocabularies = vocabularies
        size = self._encoder.size if self._encoder else 0
        self.abstract_model = abstract_model(self.config.model, vocabularies, size, self._dtype)
        self._train_words = self._words(self._train)

    def _encoder_folder(self, name: str) -> Path:
        """The run that this one starts from has a copy, and the first folder may be gone."""
        if self.pretrained and self.pretrained.settings["model.encoder"] == name:
            return local(self.pretrained.name) / ENCODER_FOLDER
        return find_encoder(name)

    def _words(self, treebank: Treebank) -> Words:
        lexicon, tags = self._vocabularies
        vectors = stored_vectors(self._encoder, treebank, lexicon) if self._encoder else None
        labels = tags.labels(treebank.analyses.values)[treebank.analyses.codes]
        return Words(treebank.forms, treebank.lengths, lexicon, vectors, labels)

    def _batch(self, step: int, shard: Shard) -> Batch:
        return self._train_words.batch(self._layout(step, shard))


def _read_splits(data: PathLike, dev: PathLike | None, encoding: str) -> tuple[Treebank, Treebank]:
    train = Treebank.of(read_sentences(data, encoding))
    if dev is None:
        train, held_out = _hold_out(train)
    else:
        held_out = Treebank.of(read_sentences(dev, encoding))
    log.info(f"{len(train):,} sentences to train on, and {len(held_out):,} to evaluate on.")
    return train, held_out


def _hold_out(treebank: Treebank) -> tuple[Treebank, Treebank]:
    """The last tenth is other documents, with as many unseen words as new text has."""
    count = len(treebank)
    if count < _HELD_OUT_ONE_IN:
        log.warning("Too few sentences to hold any out, so dev metrics are for the training data.")
        return treebank, treebank
    held = held_out_groups(np.ones(count, int), count // _HELD_OUT_ONE_IN)[::-1]
    return treebank.select(~held), treebank.select(held)
