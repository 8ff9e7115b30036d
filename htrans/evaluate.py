"""Scores whole documents in order with a trained htrans model, and prints one JSON object.

longloom htrans evaluate --workdir runs/books --data books/test --memory_size 65536
"""

import io
import json

import numpy as np

from longloom.common.base.errors import require
from longloom.common.base.files import PathLike, write_atomically
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.base.logs import log
from longloom.common.base.remote import local
from longloom.common.base.sources import ENCODING_FLAG
from longloom.common.cli.generate import DATA_FLAG, LOADING_FLAGS
from longloom.common.hardware import explain_out_of_memory
from longloom.common.language.network import LanguageModel
from longloom.common.language.scoring import summarize
from longloom.common.parallel.meshes import DATA, mesh_of
from longloom.datasets.store.prepare import open_dataset
from longloom.datasets.text.corpus import Corpus
from longloom.datasets.text.lanes import Lanes
from longloom.htrans.load import MEMORY_SIZE_FLAG, load_from_flags
from longloom.htrans.scoring import Scorer, labelling

FLAGS = [
    DATA_FLAG,
    *LOADING_FLAGS,
    MEMORY_SIZE_FLAG,
    ENCODING_FLAG,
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
    """Returns the figures of all of `data`. In `per_token`, entry t scores token t, or is NaN."""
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
    lanes = Lanes(corpus, labelling(config), rows + -rows % mesh.size, seed=None)
    log.info(f"Scoring {manifest['tokens']:,} tokens at step {model.step}.")
    nats, tokens, text_bytes, kept = 0.0, 0, 0, [np.full(int(not model.start_token), np.nan)]
    with explain_out_of_memory("Lower --batch_size or --memory_size."):
        for batch, losses, _ in Scorer(model.abstract_model, mesh)(model.parameters, lanes):
            nats += float(losses.sum(where=batch.scored, dtype=np.float64))
            tokens, text_bytes = (
                tokens + int(batch.scored.sum()),
                text_bytes + int(batch.text_bytes.sum()),
            )
            if per_token is not None:
                kept.append(np.where(batch.scored[0], losses[0], np.nan))
    require(tokens, f"{data} is too short for this model to score any of it.")
    if left_out := manifest["tokens"] - tokens:
        log.warning(f"{left_out:,} token(s) are not scored, as in Meliad (model.quirks).")
    if per_token is not None:
        np.save(file := io.BytesIO(), np.concatenate(kept, dtype=np.float32)[: manifest["tokens"]])
        write_atomically(local(per_token), file.getvalue())
    return summarize(nats, tokens, text_bytes if left_out else manifest["bytes"])


def main(flags: Flags) -> None:
    model = load_from_flags(flags)
    metrics = evaluate(
        model,
        flags.data,
        batch_size=flags.batch_size,
        per_token=flags.per_token,
        encoding=flags.encoding,
    )
    print(json.dumps(metrics))


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
