"""Verifies a dataset or raw text, and prints its counts, lengths and a few examples as JSON.

longloom datasets inspect --input data/books
"""

from typing import Any

import numpy as np

from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags, run_tool, write_json
from longloom.common.base.sources import ENCODING_FLAG
from longloom.datasets.gptsan.layout import NO_LABEL, Layout
from longloom.datasets.gptsan.sources import class_numbers
from longloom.datasets.gptsan.store import Records
from longloom.datasets.pairs import holds_pairs, open_pairs
from longloom.datasets.qa.files import PairReading
from longloom.datasets.qa.store import PairStore
from longloom.datasets.records import holds_records, open_records
from longloom.datasets.store.prepare import open_dataset
from longloom.datasets.text.corpus import Corpus
from longloom.tokenize.load import TOKENIZER_FLAG, load_tokenizer
from longloom.tokenize.tokenizer import Tokenizer

FLAGS = [
    Flag("input", str, "A dataset's folder, TFRecord files, or raw text or pairs.", required=True),
    TOKENIZER_FLAG,
    ENCODING_FLAG,
    Flag("examples", int, "How many documents to show the start of.", 3),
]
_EXAMPLE_TOKENS = 200


def describe(
    source: PathLike,
    *,
    tokenizer: Tokenizer | None = None,
    examples: int = 3,
    encoding: str = "utf-8",
) -> dict[str, Any]:
    """Reads a dataset in full. Tokens and lengths leave the end tokens out."""
    require(examples >= 0, f"--examples {examples} must be at least 0.")
    if holds_records(source):
        return _describe_records(
            open_records(source, tokenizer, Layout(), any_length=True, partial=True), examples
        )
    if holds_pairs(source, encoding):
        return _describe_pairs(
            open_pairs(source, tokenizer, PairReading(encoding=encoding), partial=True), examples
        )
    dataset = open_dataset(source, tokenizer, encoding, partial=True)
    dataset.verify()
    corpus = Corpus.whole(dataset)
    lengths = corpus.stops - corpus.starts - 1
    shown = []
    for i in np.linspace(0, len(lengths) - 1, min(examples, len(lengths))).astype(int):
        ids = dataset.read(corpus.starts[i], corpus.starts[i] + min(lengths[i], _EXAMPLE_TOKENS))
        start = dataset.tokenizer.decode(ids).decode(errors="replace")
        shown.append({"document": int(i), "tokens": int(lengths[i]), "start": start})
    return {
        **dataset.counts,
        "tokenizer": dataset.tokenizer.fingerprint,
        "vocab_size": dataset.tokenizer.vocab_size,
        "lengths": _spread(lengths),
        "examples": shown,
    }


def _describe_pairs(pairs: PairStore, examples: int) -> dict[str, Any]:
    pairs.shards.verify()
    texts, tokenizer = pairs.texts(), pairs.shards.tokenizer
    shown = np.linspace(0, len(texts) - 1, min(examples, len(texts))).astype(int)
    return {
        "pairs": len(pairs),
        **{name: pairs.shards.counts[name] for name in ("tokens", "bytes")},
        "notices": pairs.notices,
        "sources": len({source for source, _ in texts}),
        "tokenizer": tokenizer.fingerprint,
        "vocab_size": tokenizer.vocab_size,
        "source_lengths": _spread(pairs.lengths[:, 0]),
        "target_lengths": _spread(pairs.lengths[:, 1]),
        "examples": [
            {
                side: tokenizer.to_text(ids[:_EXAMPLE_TOKENS])
                for side, ids in zip(("source", "target"), pairs.read(i), strict=True)
            }
            for i in shown
        ],
    }


def _describe_records(records: Records, examples: int) -> dict[str, Any]:
    ids, shown = records.tokenizer, []
    counts = [
        (r.num_input - 1, (r.y != NO_LABEL).sum())
        for r in map(records.__getitem__, range(len(records)))
    ]
    prefixes, labels = np.array(counts).T
    for number in np.linspace(0, len(records) - 1, min(examples, len(records))).astype(int):
        x, y, i, segment = records[number]
        sides = {"prefix": x[:segment], "body": y[segment:][y[segment:] != NO_LABEL]}
        texts = {side: ids.to_text(part[:_EXAMPLE_TOKENS]) for side, part in sides.items()}
        shown.append({"record": int(number), "i": i, **texts})
    numbers = class_numbers(records.classes)
    return {
        "records": len(records),
        "length": records.layout.length,
        "labels": int(labels.sum()),
        "classes": {name: int((records.entries["i"] == i).sum()) for name, i in numbers.items()},
        "tokenizer": ids.fingerprint,
        "vocab_size": ids.vocab_size,
        "prefix_lengths": _spread(prefixes),
        "examples": shown,
    }


def _spread(lengths: np.ndarray) -> dict[str, float]:
    return {
        "shortest": int(lengths.min()),
        "median": float(np.median(lengths)),
        "longest": int(lengths.max()),
    }


def main(flags: Flags) -> None:
    tokenizer = load_tokenizer(flags.tokenizer) if flags.tokenizer else None
    description = describe(
        flags.input, tokenizer=tokenizer, examples=flags.examples, encoding=flags.encoding
    )
    write_json(description, indent=2)


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
