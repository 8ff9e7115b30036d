"""Puts other files in front of each document, so that a model has read them when it gets there."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from longloom.common.base.buckets import locate
from longloom.common.base.cache import cache_folder
from longloom.common.base.files import PathLike
from longloom.common.base.logs import log
from longloom.common.base.trees import SourceTree
from longloom.datasets.store.prepare import is_dataset, open_dataset
from longloom.datasets.store.shards import SHARD_TOKENS, Encoded, TokenStore, write_shards
from longloom.datasets.text.corpus import Corpus
from longloom.tokenize.tokenizer import Tokenizer

_TOKENS_AT_A_TIME = 1 << 23


class Group(NamedTuple):
    """Some of a corpus's documents, each after `lead` tokens of context."""

    corpus: Corpus
    documents: np.ndarray
    lead: int


def read_context(source: PathLike | None, tokenizer: Tokenizer, encoding: str) -> np.ndarray:
    """Returns the documents as one, with a line break after each that lacks it."""
    if source is None:
        return np.empty(0, np.int32)
    if not isinstance(source, SourceTree) and locate(source).is_dir() and not is_dataset(source):
        source = SourceTree(source)
    corpus, parts = Corpus.whole(open_dataset(source, tokenizer, encoding)), []
    for start, stop in zip(corpus.starts, corpus.text_stops, strict=True):
        parts.append(corpus.dataset.read(start, stop))
        if tokenizer.has_text and not tokenizer.decode(parts[-1][-1:]).endswith(b"\n"):
            parts.append(tokenizer.encode("\n"))
    ids = np.concatenate(parts, dtype=np.int32)
    log.info(f"The context is {len(corpus.starts):,} document(s), {len(ids):,} tokens.")
    return ids


def after_context(corpus: Corpus, context: np.ndarray) -> Iterator[Group]:
    documents = np.arange(len(corpus.starts))
    if not len(context):
        yield Group(corpus, documents, 0)
        return
    ends = np.cumsum(corpus.stops - corpus.starts + len(context))
    for group in np.split(documents, np.flatnonzero(np.diff(ends // _TOKENS_AT_A_TIME)) + 1):
        texts = (corpus.dataset.read(corpus.starts[i], corpus.text_stops[i]) for i in group)
        joined = (Encoded(np.append(context, ids), 0, True) for ids in texts)
        with tempfile.TemporaryDirectory(dir=cache_folder("context")) as folder:
            write_shards(joined, corpus.dataset.tokenizer, Path(folder), "--data", SHARD_TOKENS)
            yield Group(Corpus.whole(TokenStore([Path(folder)])), group, len(context))
