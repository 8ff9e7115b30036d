"""Loads a tagger from its run folder."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.hardware import Hardware, explain_out_of_memory
from longloom.common.language.encoders import ENCODER_SIZE
from longloom.common.parallel.meshes import place_parameters
from longloom.common.runs.run_folder import RunFolder
from longloom.tagger.annotations import Sentence, sentences_of
from longloom.tagger.config import FAMILY, TaggerConfig
from longloom.tagger.encoder import Encoder
from longloom.tagger.model import abstract_model
from longloom.tagger.prediction import ROWS, Predictor, Tagged
from longloom.tagger.raw.splitter import Splitter
from longloom.tagger.raw.tokens import Segment
from longloom.tagger.task import ENCODER_FOLDER
from longloom.tagger.vocabularies import Vocabularies
from longloom.tagger.words import Words


class TrainedTagger:
    def __init__(self, run: RunFolder, checkpoint: str | int, hardware: Hardware, rows: int):
        self.config = run.config(FAMILY, TaggerConfig)
        self.step = run.checkpoints.find(checkpoint)
        self._vocabularies = vocabularies = Vocabularies.read(run.path, self.config)
        self.columns, self.seen_forms = vocabularies.columns, vocabularies.lexicon
        self.has_tokenizer = vocabularies.orthography is not None
        self._encoder = None
        if self.config.model.encoder:
            self._encoder = Encoder(run.path / ENCODER_FOLDER, hardware.build_mesh(ENCODER_SIZE))
        hardware.start()
        size = self._encoder.size if self._encoder else 0
        model = abstract_model(self.config.model, vocabularies, size, hardware.dtype)
        parameters = run.checkpoints.parameters(self.step)
        mesh = hardware.build_mesh(model.size)
        model.check(parameters, f"Step {self.step} of {run.path}")
        self._parameters = place_parameters(parameters, model, mesh)
        self._predictor = Predictor(model, vocabularies, mesh, rows)
        if vocabularies.orthography:
            self._splitter = Splitter(model, vocabularies.orthography, vocabularies.lexicon, mesh)

    def annotate(self, text: str) -> list[Sentence]:
        """Takes running text."""
        return [
            sentence
            for segments in self.split([text], "The text")
            for sentence in sentences_of(segments, self.predict([x.forms() for x in segments]).tags)
        ]

    def split(self, blocks: Iterable[str], name: str) -> Iterator[list[Segment]]:
        require(
            self.has_tokenizer,
            "This tagger has no tokenizer, so it cannot read running text. Train one with "
            "--preset full.",
        )
        return self._splitter(self._parameters, blocks, name)

    def predict(self, sentences: Sequence[Sequence[str]]) -> Tagged:
        """Takes each sentence as a list of its words."""
        require(
            not any(isinstance(forms, str) for forms in sentences),
            "Give each sentence as a list of its words.",
        )
        sentences = [forms for forms in sentences if forms]
        with explain_out_of_memory("Lower --batch_size, or split the longest sentence."):
            words = Words.of(sentences, self._vocabularies, self._vectors(sentences))
            tagged, _ = self._predictor(self._parameters, words)
        return tagged

    def _vectors(self, sentences: Sequence[Sequence[str]]) -> np.ndarray | None:
        if not (self._encoder and sentences):
            return None
        normalized = [list(map(self._vocabularies.lexicon.normalize, forms)) for forms in sentences]
        return self._encoder.vectors(normalized).astype(np.float16)  # As in training.


def load(
    workdir: PathLike,
    *,
    checkpoint: str | int = "best",
    hardware: Hardware | None = None,
    batch_size: int = ROWS,
) -> TrainedTagger:
    require(batch_size > 0, f"--batch_size {batch_size} must be at least 1.")
    return TrainedTagger(RunFolder(workdir), checkpoint, hardware or Hardware(), batch_size)
