"""Loads a tagger from its run folder."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.hardware import Hardware, explain_out_of_memory
from longloom.common.parallel.meshes import place_parameters
from longloom.common.runs.run_folder import RunFolder
from longloom.tagger.config import FAMILY, TaggerConfig
from longloom.tagger.encoder import ENCODER_SIZE, Encoder
from longloom.tagger.model import abstract_model
from longloom.tagger.prediction import ROWS, Predictor
from longloom.tagger.task import ENCODER_FOLDER
from longloom.tagger.vocabularies import Vocabularies
from longloom.tagger.words import Words


class Tagged(NamedTuple):
    """By column, an entry for each word of the sentences in turn."""

    tags: dict[str, list[str]]
    confidence: dict[str, np.ndarray]


class TrainedTagger:
    def __init__(self, run: RunFolder, checkpoint: str | int, hardware: Hardware, rows: int):
        self.config, self.step = run.config(FAMILY, TaggerConfig), run.checkpoints.find(checkpoint)
        self._lexicon, self._tags = vocabularies = Vocabularies.read(run.path, self.config)
        self.columns = tuple(self._tags.classes)
        self.seen_forms = self._lexicon.counts.keys()
        self._encoder = None
        if self.config.model.encoder:
            self._encoder = Encoder(run.path / ENCODER_FOLDER, hardware.build_mesh(ENCODER_SIZE))
        hardware.start()
        size = self._encoder.size if self._encoder else 0
        model = abstract_model(self.config.model, vocabularies, size, hardware.dtype)
        parameters, mesh = run.checkpoints.parameters(self.step), hardware.build_mesh(model.size)
        model.check(parameters, f"Step {self.step} of {run.path}")
        self._parameters = place_parameters(parameters, model, mesh)
        self._predictor = Predictor(model, self._tags, mesh, rows)

    def predict(self, sentences: Sequence[Sequence[str]]) -> Tagged:
        """Takes each sentence as a list of its words."""
        require(
            not any(isinstance(forms, str) for forms in sentences),
            "Give each sentence as a list of its words.",
        )
        sentences, vectors = [forms for forms in sentences if forms], None
        with explain_out_of_memory("Lower --batch_size, or split the longest sentence."):
            if self._encoder and sentences:
                vectors = self._encoder.vectors(sentences).astype(np.float16)  # As in training.
            found = self._predictor(self._parameters, Words(sentences, self._lexicon, vectors))
        confidence = dict(zip(self.columns, found.confidence.T, strict=True))
        return Tagged(self._tags.names(found.tags), confidence)


def load(
    workdir: PathLike,
    *,
    checkpoint: str | int = "best",
    hardware: Hardware | None = None,
    batch_size: int = ROWS,
) -> TrainedTagger:
    require(batch_size > 0, f"--batch_size {batch_size} must be at least 1.")
    return TrainedTagger(RunFolder(workdir), checkpoint, hardware or Hardware(), batch_size)
