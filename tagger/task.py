"""The tagger's part in the training loop: its batches, its loss, and its accuracy on dev."""

import math
import statistics
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from jax.sharding import Mesh

from longloom.common.base import settings
from longloom.common.base.buckets import locate
from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.base.shard import Shard
from longloom.common.hardware import Hardware
from longloom.common.language.encoders import ENCODER_SIZE, find_encoder
from longloom.common.nn.parameters import Parameters
from longloom.common.nn.rngs import RowRngs
from longloom.common.training.pretrained import open_run
from longloom.common.training.task import Evaluator, LossSum, Phase, Task
from longloom.datasets.store.splits import held_out_groups
from longloom.tagger.config import FAMILY, ModelConfig, TaggerConfig
from longloom.tagger.conllu import read_sentences
from longloom.tagger.encoder import Encoder
from longloom.tagger.features import stored_vectors
from longloom.tagger.losses import word_nats
from longloom.tagger.model import SHARES, abstract_model
from longloom.tagger.presets import PRESETS
from longloom.tagger.raw.examples import LabelledText
from longloom.tagger.scores.dev import DEV_METRICS, dev_evaluator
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
        self._train, self._dev = _read_splits(data, dev, encoding, config.model)
        self.holds_out = self._dev is not self._train
        self.fingerprints = {"train": self._train.fingerprint(), "dev": self._dev.fingerprint()}
        if init_from is None:
            vocabularies = Vocabularies.of(self._train, config, data)
        else:
            log.info(f"The words and tags are those of {init_from}. Other tags are not learned.")
            vocabularies = Vocabularies.read(locate(init_from), config)
        self._encoder = None
        if config.model.encoder:
            folder = self._encoder_folder(config.model.encoder)
            self._encoder = Encoder(folder, hardware.build_mesh(ENCODER_SIZE))
            self.fingerprints["encoder"] = self._encoder.fingerprint.whole
            self.former_fingerprints = {"encoder": self._encoder.fingerprint.of_ends}
        self._use(vocabularies)
        rows, training = config.data, config.training
        self._layout, self.epoch_steps = self._train_words.packer.shuffled(
            rows.row_words, training.batch_size, rows.packed, training.seed
        )
        if rows.step_factor:
            steps = round(rows.step_factor * math.sqrt(self.epoch_steps))
            self.config = settings.override(config, {"training.steps": steps})
        self.phases = [Phase(0.0, rows.row_words, self._batch)]

    def first_parameters(self) -> Parameters:
        return super().first_parameters() or {SHARES: self._vocabularies.tags.shares()}

    def loss(
        self, parameters: Parameters, carried: None, batch: Batch, rngs: RowRngs
    ) -> tuple[LossSum, None]:
        network = self.abstract_model.bind(parameters)
        scores = network(batch, rngs)
        nats = word_nats(network, scores, batch, self.config.model.label_smoothing).sum()
        if batch.text is not None:
            assert batch.text.labels is not None
            nats += network.segmenter(batch.text, rngs.fork(5)).nats(batch.text.labels).sum()
        return LossSum(nats, (batch.positions >= 0).sum()), None

    def evaluator(self, mesh: Mesh) -> Evaluator:
        words = self._words(self._dev)
        return dev_evaluator(self.abstract_model, self._vocabularies, self._dev, words, mesh)

    def error(self, dev: Mapping[str, float]) -> float:
        return 100 - statistics.mean(dev[name] for name in DEV_METRICS if name in dev)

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
        self._train_words, self._text = self._words(self._train), None
        if vocabularies.orthography:
            rows, seed = self.config.training.batch_size, self.config.training.seed
            self._text = LabelledText(self._train).shuffled(vocabularies.orthography, rows, seed)

    def _encoder_folder(self, name: str) -> Path:
        """The run that this one starts from has a copy, and the first folder may be gone."""
        if self.pretrained and self.pretrained.settings["model.encoder"] == name:
            return locate(self.pretrained.name) / ENCODER_FOLDER
        return find_encoder(name)

    def _words(self, treebank: Treebank) -> Words:
        lexicon = self._vocabularies.lexicon
        vectors = stored_vectors(self._encoder, treebank, lexicon) if self._encoder else None
        return Words.labelled(treebank, self._vocabularies, vectors)

    def _batch(self, step: int, shard: Shard) -> Batch:
        batch = self._train_words.batch(self._layout(step, shard))
        return batch._replace(text=self._text(step, shard)) if self._text else batch


def _read_splits(
    data: PathLike, dev: PathLike | None, encoding: str, model: ModelConfig
) -> tuple[Treebank, Treebank]:
    def read(source: PathLike) -> Treebank:
        return Treebank.of(read_sentences(source, encoding), model.extra_columns, model.tokenizer)

    train, held_out = _hold_out(read(data)) if dev is None else (read(data), read(dev))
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
