"""Scores whole documents in order with a trained htrans model, and prints one JSON object.

longloom htrans evaluate --workdir runs/books --data books/test --memory_size 65536
"""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from longloom.common.base.buckets import locate
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike, write_atomically
from longloom.common.base.flags import Flag, Flags
from longloom.common.base.logs import log
from longloom.common.cli.evaluate import DOCUMENT_FLAGS, document_arguments, run_evaluate
from longloom.common.cli.family import Arguments
from longloom.common.cli.load import QUANTIZE_FLAG
from longloom.common.hardware import explain_out_of_memory
from longloom.common.language.evaluation import NEAR_TOKENS
from longloom.common.language.network import LanguageModel
from longloom.common.language.tally import Tally
from longloom.common.parallel.meshes import DATA, mesh_of
from longloom.datasets.store.prepare import open_dataset
from longloom.datasets.text.context import Group, after_context, read_context
from longloom.datasets.text.corpus import Corpus
from longloom.datasets.text.lanes import Lanes
from longloom.datasets.text.matches import find_matches
from longloom.htrans.family import HTRANS
from longloom.htrans.scoring import LaneScorer, labelling

FLAGS = [
    Flag("batch_size", int, "Documents read side by side."),
    Flag("per_token", str, "A .npy file for each token's loss, if --data is one document."),
    QUANTIZE_FLAG,
    *DOCUMENT_FLAGS,
]
_TOKENS_PER_DEVICE = 2048


def evaluate(
    model: LanguageModel,
    data: PathLike,
    *,
    batch_size: int | None = None,
    encoding: str = "utf-8",
    per_token: PathLike | None = None,
    context: PathLike | None = None,
    far_context: bool = True,
    by_position: bool = False,
    per_document: PathLike | None = None,
) -> dict[str, Any]:
    """Returns the metrics of all of `data`. In `per_token`, entry t scores token t, or is NaN."""
    require(batch_size is None or batch_size >= 1, f"--batch_size {batch_size} must be at least 1.")
    corpus = Corpus.whole(open_dataset(data, model.tokenizer, encoding))
    count, manifest = len(corpus.starts), corpus.dataset.counts
    require(per_token is None or count == 1, f"--per_token takes one document; {data} has {count}.")
    lead = read_context(context, model.tokenizer, encoding)
    log.info(f"Scoring {manifest['tokens']:,} tokens at step {model.step}.")
    tally = Tally(corpus)
    kept = np.full(0 if per_token is None else manifest["tokens"], np.nan, np.float32)
    with explain_out_of_memory("Lower --batch_size or --memory_size."):
        for group in after_context(corpus, lead):
            for document, positions, ids, nats in _scored(model, group, batch_size, far_context):
                tally.add(document, positions, ids, nats)
                if per_token is not None:
                    kept[positions] = nats
    require(tally.tokens, f"{data} is too short for this model to score any of it.")
    left_out = manifest["tokens"] - tally.tokens
    if left_out:
        log.warning(f"{left_out:,} token(s) are not scored, as in Meliad (model.quirks).")
    if per_token is not None:
        file = io.BytesIO()
        np.save(file, kept)
        write_atomically(locate(per_token), file.getvalue())
    return tally.report(None if left_out else manifest["bytes"], by_position, per_document)


def _scored(
    model: LanguageModel, group: Group, batch_size: int | None, far_context: bool
) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
    """Yields a document's number, and the positions, ids and losses of one of its segments."""
    config, corpus = model.abstract_model.bind(model.parameters).config, group.corpus
    if config.memory_layers and not config.memory_reset:
        # What a document finds in memory depends on those before it in its lane.
        order, rows = np.arange(len(corpus.starts)), 1
    else:
        order = np.argsort(corpus.starts - corpus.stops, kind="stable")
        enough = -(-corpus.size // int((corpus.stops - corpus.starts).max()))
        fitting = model.mesh.size * max(1, _TOKENS_PER_DEVICE // config.segment)
        rows = batch_size or min(enough, fitting)
    mesh = model.mesh if rows >= model.mesh.shape[DATA] else mesh_of(model.mesh.devices.flat[:rows])
    rows += -rows % mesh.size
    matches = find_matches(corpus, config.matching, None if far_context else NEAR_TOKENS)
    lanes = Lanes(corpus.select(order), labelling(config), rows, None, matches)
    scorer = LaneScorer(model.abstract_model, mesh, far_context)
    for batch, (losses, _) in scorer.read(model.parameters, lanes, rows):
        positions = batch.positions - group.lead
        scored = batch.scored & (positions >= 0)
        for i in np.flatnonzero(scored.any(axis=1)):
            arrays = (x[i][scored[i]] for x in (positions, batch.labels, losses))
            yield group.documents[order[batch.document[i]]], *arrays


def _arguments(flags: Flags) -> Arguments:
    return flags.pick("batch_size", "per_token") | document_arguments(flags)


if __name__ == "__main__":
    run_evaluate(HTRANS, __doc__, evaluate, FLAGS, _arguments)
