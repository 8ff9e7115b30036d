"""Verifies a dataset or raw text, and prints its counts, lengths and a few examples as JSON.

longloom datasets inspect --input data/books
"""

import json
from typing import Any

import numpy as np

from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.datasets.corpus import Corpus
from longloom.datasets.prepare import open_dataset
from longloom.tokenize.load import TOKENIZER_FLAG, load_tokenizer
from longloom.tokenize.tokenizer import Tokenizer

FLAGS = [
    Flag("input", str, "A dataset's folder, or raw text.", required=True),
    TOKENIZER_FLAG,
    Flag("examples", int, "How many documents to show the start of.", 3),
]
_EXAMPLE_TOKENS = 200


def describe(
    source: PathLike, *, tokenizer: Tokenizer | None = None, examples: int = 3
) -> dict[str, Any]:
    """Reads a dataset in full. Tokens and lengths leave the end tokens out."""
    require(examples >= 0, f"--examples {examples} must be at least 0.")
    dataset = open_dataset(source, tokenizer)
    dataset.verify()
    corpus = Corpus.whole(dataset)
    lengths = corpus.stops - corpus.starts - 1
    shown = []
    for i in np.linspace(0, len(lengths) - 1, min(examples, len(lengths))).astype(int):
        ids = dataset.read(corpus.starts[i], corpus.starts[i] + min(lengths[i], _EXAMPLE_TOKENS))
        start = dataset.tokenizer.decode(ids).decode(errors="replace")
        shown.append({"document": int(i), "tokens": int(lengths[i]), "start": start})
    return {
        **{name: dataset.manifest[name] for name in ("documents", "tokens", "bytes")},
        "tokenizer": dataset.tokenizer.fingerprint,
        "vocab_size": dataset.tokenizer.vocab_size,
        "lengths": {
            "shortest": int(lengths.min()),
            "median": float(np.median(lengths)),
            "longest": int(lengths.max()),
        },
        "examples": shown,
    }


def main(flags: Flags) -> None:
    tokenizer = load_tokenizer(flags.tokenizer) if flags.tokenizer else None
    description = describe(flags.input, tokenizer=tokenizer, examples=flags.examples)
    print(json.dumps(description, indent=2, ensure_ascii=False))


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
