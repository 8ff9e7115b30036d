"""Scores running text with any language model."""

from typing import Any

import numpy as np
from jax.sharding import Mesh

from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.hardware import explain_out_of_memory
from longloom.common.language import compressors, scoring
from longloom.common.language.network import LanguageModel, Network
from longloom.common.language.tally import Tally
from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.training.task import Evaluator
from longloom.datasets.store.prepare import open_dataset
from longloom.datasets.text.context import Group, after_context, read_context
from longloom.datasets.text.corpus import Corpus
from longloom.datasets.text.matches import Matching, find_matches

NEAR_TOKENS = 256
"""How far back a model sees with its far context switched off."""


def evaluate(
    model: LanguageModel,
    data: PathLike,
    *,
    window: int | None = None,
    batch_size: int | None = None,
    encoding: str = "utf-8",
    context: PathLike | None = None,
    far_context: bool = True,
    by_position: bool = False,
    per_document: PathLike | None = None,
) -> dict[str, Any]:
    """Returns `tokens`, `bytes`, `loss`, `perplexity` and `bits_per_byte` of all of `data`."""
    longest = (model.trained_length or model.position_limit) - len(model.opening)
    require(
        model.trained_length or window,
        "This model reads whole documents. Use its own `evaluate`, or give a `window`.",
    )
    window = longest if window is None else window
    require(
        1 <= window <= longest,
        f"--sequence_length {window} must be from 1 to the longest trained length, "
        f"{longest} (the position table has {model.position_limit}).",
    )
    require(batch_size is None or batch_size >= 1, f"--batch_size {batch_size} must be at least 1.")
    reach = None if far_context else NEAR_TOKENS
    window = min(window, reach or window)
    corpus = Corpus.whole(open_dataset(data, model.text_tokenizer, encoding))
    counts, lead = corpus.dataset.counts, read_context(context, model.text_tokenizer, encoding)
    log.info(f"Scoring {counts['tokens']:,} tokens at step {model.step}, in windows of {window:,}.")
    if model.caveat:
        log.warning(model.caveat)
    scorer = scoring.WindowScorer(model.network, model.abstract_model, model.mesh)
    tally = Tally(corpus)
    for group in after_context(corpus, lead):
        windows = scoring.plan_windows(group.corpus, window, group.lead)
        matches = find_matches(group.corpus, model.matching, reach)
        batches = scoring.batches(
            group.corpus, windows, window, model.mesh.size, batch_size, model.opening, matches
        )
        with explain_out_of_memory("Lower --batch_size or --sequence_length."):
            scorer.add_up(tally, model.parameters, batches, group)
    return tally.report(counts["bytes"], by_position, per_document)


def dev_evaluator(
    abstract_model: AbstractModel[Network],
    mesh: Mesh,
    corpus: Corpus,
    window: int,
    tokens: int,
    matching: Matching | None = None,
) -> Evaluator:
    """Returns the evaluation for training: the same windows each time, with about `tokens`."""
    scorer = scoring.WindowScorer(abstract_model.bind, abstract_model, mesh)
    every, matches = scoring.plan_windows(corpus, window), find_matches(corpus, matching)
    windows = scoring.thin_out(every, tokens)
    if len(windows) < len(every):
        log.info(
            f"Held-out metrics cover {len(windows):,} of {len(every):,} windows "
            "(training.eval_tokens). `evaluate` scores them all."
        )
    baselines = compressors.bits_per_byte(corpus.dataset, windows[:, 1:])

    def evaluate_dev(parameters: Parameters, step: int) -> dict[str, float]:
        tally = Tally(corpus)
        batches = scoring.batches(corpus, windows, window, mesh.size, matches=matches)
        scorer.add_up(tally, parameters, batches, Group(corpus, np.arange(len(corpus.starts)), 0))
        return tally.metrics() | baselines

    return evaluate_dev
