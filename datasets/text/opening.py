"""Turns `--train` and `--dev` into training and held-out text."""

import sysconfig
from pathlib import Path
from typing import NamedTuple

import numpy as np

from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.datasets.store.prepare import open_dataset
from longloom.datasets.text.corpus import Corpus, hold_out
from longloom.tokenize.tokenizer import Tokenizer


class Splits(NamedTuple):
    train: Corpus
    dev: Corpus

    @property
    def tokenizer(self) -> Tokenizer:
        return self.train.dataset.tokenizer

    @property
    def fingerprints(self) -> dict[str, str]:
        train, dev = self.train.dataset, self.dev.dataset
        return {
            "tokenizer": self.tokenizer.fingerprint,
            "train": train.fingerprint,
            "dev": "held out" if dev is train else dev.fingerprint,
        }


def default_text() -> Path:
    """Returns a text that every machine has."""
    log.info("No --train, so the text is the source of Python's standard library.")
    return Path(sysconfig.get_path("stdlib"), "*.py")


def open_splits(
    train: PathLike | None,
    dev: PathLike | None,
    tokenizer: Tokenizer | None,
    encoding: str = "utf-8",
) -> Splits:
    train = default_text() if train is None else train
    dataset = open_dataset(train, tokenizer, encoding)
    if dev is None:
        splits = Splits(*hold_out(dataset, train))
    else:
        splits = Splits(
            Corpus.whole(dataset), Corpus.whole(open_dataset(dev, dataset.tokenizer, encoding))
        )
        copies = np.isin(splits.dev.dataset.checksums, dataset.checksums).sum()
        if copies:
            log.warning(f"{copies:,} document(s) of --dev seem to be in --train too.")
    log.info(f"{splits.train.size:,} tokens to train on, and {splits.dev.size:,} held out.")
    return splits
