"""Scores held-out sentences during training: the words as given, and the text as it is split."""

import itertools
from typing import Any

from jax.sharding import Mesh

from longloom.common.base.errors import require
from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.training.task import Evaluator
from longloom.tagger.model import Tagger
from longloom.tagger.prediction import Predictor
from longloom.tagger.raw.splitter import Splitter
from longloom.tagger.raw.writing import text_of
from longloom.tagger.scores.alignment import SEGMENTATION_METRICS, Aligner
from longloom.tagger.scores.comparison import Annotated, Comparison
from longloom.tagger.scores.scorer import METRICS, Scorer
from longloom.tagger.treebank import Treebank
from longloom.tagger.vocabularies import Vocabularies
from longloom.tagger.words import Words

DEV_METRICS = (*METRICS.values(), *SEGMENTATION_METRICS)


def dev_evaluator(
    abstract_model: AbstractModel[Tagger],
    vocabularies: Vocabularies,
    dev: Treebank,
    words: Words,
    mesh: Mesh,
) -> Evaluator:
    predictor, orthography = Predictor(abstract_model, vocabularies, mesh), vocabularies.orthography
    splitter = orthography and Splitter(abstract_model, orthography, vocabularies.lexicon, mesh)

    def evaluate(parameters: Parameters, _: int) -> dict[str, Any]:
        tagged, loss = predictor(parameters, words)
        columns = {name: list(values) for name, values in dev.columns().items()}
        gold = Annotated(list(dev.forms), dev.lengths, columns)
        scorer = Scorer(vocabularies.columns, vocabularies.lexicon)
        scorer.add(Comparison.on_gold_words(gold, tagged.tags))
        scores = scorer.scores()
        metrics = {name: scores[name] for name in METRICS.values() if scores[name] is not None}
        require(metrics, "--dev has none of the columns that --train has.")
        if splitter:
            metrics |= _segmentation(splitter, parameters, dev)
        first = zip(next(dev.sentences()), *tagged.tags.values(), strict=False)
        return {"loss": loss, **metrics, "sample": "\n".join(map("\t".join, first))}

    return evaluate


def _segmentation(splitter: Splitter, parameters: Parameters, dev: Treebank) -> dict[str, float]:
    gold, aligner = list(dev.tokens()), Aligner()
    segments = splitter(parameters, ["".join(map(text_of, gold))], "The held-out text")
    aligner.align(gold, [segment.tokens for segment in itertools.chain.from_iterable(segments)])
    return aligner.scores()
