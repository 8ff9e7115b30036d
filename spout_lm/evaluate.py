"""Scores records or raw text with a trained GPTSAN, in all and by class. Prints one JSON object.

longloom spout_lm evaluate --workdir runs/authors --data held_out/ --classify
"""

import dataclasses
from typing import Any

import numpy as np

from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags
from longloom.common.base.logs import log
from longloom.common.cli.evaluate import run_evaluate
from longloom.common.cli.family import Arguments
from longloom.common.cli.load import QUANTIZE_FLAG
from longloom.common.hardware import explain_out_of_memory
from longloom.common.language.tally import summarize
from longloom.common.parallel.meshes import place_parameters
from longloom.datasets.gptsan.layout import Layout
from longloom.datasets.gptsan.sources import class_numbers
from longloom.datasets.gptsan.store import Records
from longloom.datasets.records import SKIP_FLAG, open_records
from longloom.spout_lm.family import SPOUT_FLAG, SPOUT_LM
from longloom.spout_lm.load import SpoutModel
from longloom.spout_lm.scoring import RecordScorer, own_steering
from longloom.spout_lm.spout import choose, onehot_size

FLAGS = [
    dataclasses.replace(SPOUT_FLAG, help=f"{SPOUT_FLAG.help} Default: each record's own."),
    Flag("classify", bool, "Also count how often a record's own class scores it best.", False),
    Flag("batch_size", int, "Records scored at a time."),
    QUANTIZE_FLAG,
    SKIP_FLAG,
]


def evaluate(
    model: SpoutModel,
    data: PathLike,
    *,
    spout: str | int | None = None,
    classify: bool = False,
    batch_size: int | None = None,
    encoding: str = "utf-8",
    skip_damaged: bool = False,
) -> dict[str, Any]:
    """Stored records are scored on their labels, and raw text on every token."""
    require(batch_size is None or batch_size >= 1, f"--batch_size {batch_size} must be at least 1.")
    config, scorer = model.config, RecordScorer(model.abstract_model, model.mesh, batch_size)
    layout = Layout(length=config.data.length, verbatim=config.data.verbatim)
    records = open_records(
        data,
        model.tokenizer.base,
        layout,
        any_length=True,
        skip_damaged=skip_damaged,
        encoding=encoding,
    )
    require(
        records.tokenizer.vocab_size == model.tokenizer.vocab_size,
        f"{data} has a vocabulary of {records.tokenizer.vocab_size:,} ids, and the model one of "
        f"{model.tokenizer.vocab_size:,}.",
    )
    require(
        records.layout.length <= model.position_limit,
        f"{data} has records of {records.layout.length:,} ids, past the position table of "
        f"{model.position_limit:,}.",
    )
    by_class = len(config.classes) > 1 and config.model.spout not in ("none", "uniform")
    require(
        not classify or (by_class and records.classes),
        "--classify needs a model whose spout tells classes apart, and data with those classes.",
    )
    parameters = place_parameters(model.parameters, model.abstract_model, model.mesh)

    def score(choice: str | int | None) -> np.ndarray:
        log.info(f"Scoring {len(records):,} records{'' if choice is None else f' as {choice}'}.")
        with explain_out_of_memory("Lower --batch_size."):
            if choice is None:
                return scorer.read(parameters, records, own_steering(config, records, data))
            vector = choose(config, choice, seed=0)
            return scorer.read(parameters, records, lambda _: vector, noisy=False)

    sums, members = score(spout), _members(model, records)
    require(sums[:, 1].any(), f"{data} has no label to score.")
    metrics: dict[str, Any] = _summary(sums) | {"skipped": records.skipped}
    classes = {name: _summary(sums[own]) for name, own in members.items() if sums[own, 1].any()}
    if classify:
        best = np.array(config.classes)[np.argmin([score(c)[:, 0] for c in config.classes], axis=0)]
        for name, found in classes.items():
            found["accuracy"] = 100 * float((best[members[name]] == name).mean())
        metrics["accuracy"] = float(np.mean([found["accuracy"] for found in classes.values()]))
    return metrics | {"classes": classes}


def _members(model: SpoutModel, records: Records) -> dict[str, np.ndarray]:
    """GPTSAN's own files name no classes. There, a one-hot spout's places stand for them."""
    numbers, names = records.entries["i"], class_numbers(records.classes)
    size = onehot_size(model.config.model)
    if size and not names:
        numbers = numbers % size
        names = {str(number): number for number in np.unique(numbers)}
    return {name: numbers == number for name, number in names.items()}


def _summary(sums: np.ndarray) -> dict[str, float]:
    nats, tokens, text_bytes = sums.sum(axis=0).tolist()
    return summarize(nats, int(tokens), int(text_bytes)) | {"records": len(sums)}


def _arguments(flags: Flags) -> Arguments:
    return flags.pick("spout", "classify", "batch_size", "encoding", "skip_damaged")


if __name__ == "__main__":
    run_evaluate(SPOUT_LM, __doc__, evaluate, FLAGS, _arguments)
