"""Scores whole documents in order with a trained htrans model, and prints one JSON object.

longloom htrans evaluate --workdir runs/books --data books/test --memory_size 65536
"""

import io

import numpy as np

from longloom.common.base.errors import require
from longloom.common.base.files import PathLike, write_atomically
from longloom.common.base.flags import Flag
from longloom.common.base.logs import log
from longloom.common.base.remote import local
from longloom.common.cli.evaluate import run_evaluate
from longloom.common.hardware import explain_out_of_memory
from longloom.common.language.network import LanguageModel
from longloom.common.language.scoring import summarize
from longloom.common.parallel.meshes import DATA, mesh_of
from longloom.datasets.store.prepare import open_dataset
from longloom.datasets.text.corpus import Corpus
from longloom.datasets.text.lanes import Lanes
from longloom.htrans.family import HTRANS
from longloom.htrans.scoring import LaneScorer, labelling

FLAGS = [
    Flag("batch_size", int, "Documents read side by side."),
    Flag("per_token", str, "A .npy file for each token's loss, if --data is one document."),
]
_TOKENS_PER_DEVICE = 2048


def evaluate(
    model: LanguageModel,
    data: PathLike,
    *,
    batch_size: int | None = None,
    encoding: str = "utf-8",
    per_token: PathLike | None = None,
) -> dict[str, float]:
    """Returns the metrics of all of `data`. In `per_token`, entry t scores token t, or is NaN."""
    require(batch_size is None or batch_size >= 1, f"--batch_size {batch_size} must be at least 1.")
    config = model.abstract_model.bind(model.parameters).config
    corpus = Corpus.whole(open_dataset(data, model.tokenizer, encoding))
    count, manifest, devices = len(corpus.starts), corpus.dataset.counts, model.mesh.size
    require(per_token is None or count == 1, f"--per_token takes one document; {data} has {count}.")
    if config.memory_layers and not config.memory_reset:
        rows = 1  # What a document finds in memory depends on those before it in its lane.
    else:
        corpus = corpus.select(np.argsort(corpus.starts - corpus.stops, kind="stable"))
        enough = -(-corpus.size // int(corpus.stops[0] - corpus.starts[0]))
        rows = batch_size or min(enough, devices * max(1, _TOKENS_PER_DEVICE // config.segment))
    mesh = model.mesh if rows >= model.mesh.shape[DATA] else mesh_of(model.mesh.devices.flat[:rows])
    rows += -rows % mesh.size
    lanes = Lanes(corpus, labelling(config), rows, seed=None)
    scorer = LaneScorer(model.abstract_model, mesh)
    log.info(f"Scoring {manifest['tokens']:,} tokens at step {model.step}.")
    nats, tokens, text_bytes = 0.0, 0, 0
    kept = [np.full(0 if model.start_token else 1, np.nan)]
    with explain_out_of_memory("Lower --batch_size or --memory_size."):
        for batch, (losses, _) in scorer.read(model.parameters, lanes, rows):
            nats += float(losses.sum(where=batch.scored, dtype=np.float64))
            tokens += int(batch.scored.sum())
            text_bytes += int(batch.text_bytes.sum())
            if per_token is not None:
                kept.append(np.where(batch.scored[0], losses[0], np.nan))
    require(tokens, f"{data} is too short for this model to score any of it.")
    if left_out := manifest["tokens"] - tokens:
        log.warning(f"{left_out:,} token(s) are not scored, as in Meliad (model.quirks).")
    if per_token is not None:
        file = io.BytesIO()
        np.save(file, np.concatenate(kept, dtype=np.float32)[: manifest["tokens"]])
        write_atomically(local(per_token), file.getvalue())
    return summarize(nats, tokens, text_bytes if left_out else manifest["bytes"])


if __name__ == "__main__":
    run_evaluate(
        HTRANS,
        __doc__,
        evaluate,
        FLAGS,
        lambda flags: flags.pick("batch_size", "per_token", "encoding"),
    )
