"""The tagger's part in the training loop: its batches, its loss, and its accuracy on dev."""

import hashlib
import itertools
import json
import math
import statistics
from collections.abc import Mapping, Sequence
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
from longloom.common.hardware import Hardware
from longloom.common.nn.parameters import Parameters
from longloom.common.nn.rngs import RowRngs
from longloom.common.training.pretrained import open_run
from longloom.common.training.task import Evaluator, LossSum, Phase, Task
from longloom.datasets.store.splits import held_out_groups
from longloom.tagger.config import FAMILY, TaggerConfig
from longloom.tagger.conllu import Sentence, read_sentences
from longloom.tagger.encoder import ENCODER_SIZE, Encoder, find_encoder
from longloom.tagger.features import stored_vectors
from longloom.tagger.model import SHARES, abstract_model
from longloom.tagger.prediction import Predictor, picked
from longloom.tagger.presets import PRESETS
from longloom.tagger.scoring import METRICS, scores
from longloom.tagger.tag_sets import UNLABELLED, analyses_of
from longloom.tagger.vocabularies import Vocabularies
from longloom.tagger.words import Batch, Words

ENCODER_FOLDER = "encoder"
_HELD_OUT_ONE_IN = 10


def read_treebank(source: PathLike, encoding: str) -> list[Sentence]:
    sentences = list(read_sentences(source, encoding))
    require(sentences, f"{source} holds no sentence.")
    return sentences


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
        self.pretrained = None if init_from is None else open_run(PRESETS, init_from)
        train = read_treebank(data, encoding)
        if dev is None:
            train, self._dev = _hold_out(train)
        else:
            self._dev = read_treebank(dev, encoding)
        self.holds_out = self._dev is not train
        log.info(f"{len(train):,} sentences to train on, and {len(self._dev):,} to evaluate on.")
        if init_from is None:
            self._vocabularies = Vocabularies.of(train, config, data)
        else:
            log.info(f"The words and tags are those of {init_from}. Other tags are not learned.")
            self._vocabularies = Vocabularies.read(local(init_from), config)
        self.fingerprints = {"train": _fingerprint(train), "dev": _fingerprint(self._dev)}
        self._encoder = None
        if config.model.encoder:
            self._encoder = Encoder(
                find_encoder(config.model.encoder), hardware.build_mesh(ENCODER_SIZE)
            )
            self.fingerprints["encoder"] = self._encoder.fingerprint.whole
            self.former_fingerprints = {"encoder": self._encoder.fingerprint.of_ends}
        size = self._encoder.size if self._encoder else 0
        self.abstract_model = abstract_model(config.model, self._vocabularies, size, hardware.dtype)
        words, rows, training = self._words(train), config.data, config.training
        layouts, epoch = words.packer.shuffled(
            rows.row_words, training.batch_size, rows.packed, training.seed
        )
        if rows.step_factor:
            steps = round(rows.step_factor * math.sqrt(epoch))
            config = settings.override(config, {"training.steps": steps})
        self.config = config
        self.phases = [Phase(0.0, rows.row_words, lambda *step: words.batch(layouts(*step)))]

    def first_parameters(self) -> Parameters:
        return super().first_parameters() or {SHARES: self._vocabularies.tags.shares()}

    def loss(
        self, parameters: Parameters, carried: None, batch: Batch, rngs: RowRngs
    ) -> tuple[LossSum, None]:
        assert batch.labels is not None
        columns = self.abstract_model.bind(parameters)(batch, rngs)
        labelled = batch.labels != UNLABELLED
        smoothing = self.config.model.label_smoothing
        uniform = jnp.stack([own.mean(axis=-1) for own in columns], axis=-1)
        nats = -(1 - smoothing) * picked(columns, batch.labels) - smoothing * uniform
        return LossSum(nats.sum(where=labelled), (batch.positions >= 0).sum()), None

    def evaluator(self, mesh: Mesh) -> Evaluator:
        lexicon, tags = self._vocabularies
        words, predictor = self._words(self._dev), Predictor(self.abstract_model, tags, mesh)

        def evaluate(parameters: Parameters, _: int) -> dict[str, Any]:
            predicted = predictor(parameters, words)
            found = scores(self._dev, names := tags.names(predicted.tags), lexicon.counts)
            metrics = {name: found[name] for name in METRICS.values() if found[name] is not None}
            require(metrics, "--dev has none of the columns that --train has.")
            first = zip(self._dev[0].forms(), *names.values(), strict=False)
            sample = "\n".join(map("\t".join, first))
            return {"loss": float(predicted.nats.mean()), **metrics, "sample": sample}

        return evaluate

    def error(self, dev: Mapping[str, float]) -> float:
        return 100 - statistics.mean(dev[name] for name in METRICS.values() if name in dev)

    def save_assets(self, folder: Path) -> None:
        self._vocabularies.write(folder)
        if self._encoder:
            self._encoder.save(folder / ENCODER_FOLDER)

    def _words(self, sentences: Sequence[Sentence]) -> Words:
        forms, (lexicon, tags) = [sentence.forms() for sentence in sentences], self._vocabularies
        vectors = stored_vectors(self._encoder, forms) if self._encoder else None
        return Words(forms, lexicon, vectors, tags.labels(analyses_of(sentences)))


def _hold_out(sentences: list[Sentence]) -> tuple[list[Sentence], list[Sentence]]:
    """The last tenth is other documents, with as many unseen words as new text has."""
    if len(sentences) < _HELD_OUT_ONE_IN:
        log.warning("Too few sentences to hold any out, so dev metrics are for the training data.")
        return sentences, sentences
    count = len(sentences)
    held = held_out_groups(np.ones(count, int), count // _HELD_OUT_ONE_IN)[::-1]
    return list(itertools.compress(sentences, ~held)), list(itertools.compress(sentences, held))


def _fingerprint(sentences: Sequence[Sentence]) -> str:
    content = [sentence.forms() for sentence in sentences], analyses_of(sentences)
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:12]
