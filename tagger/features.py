"""Computes an encoder's vectors for a treebank once, and keeps them in the cache."""

import hashlib
import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from longloom.common.base.files import cached_folder
from longloom.common.base.logs import ThrottledLog
from longloom.tagger.encoder import Encoder
from longloom.tagger.lexicon import Lexicon
from longloom.tagger.treebank import Treebank, json_list

_FILE = "vectors.npy"
_SENTENCES_AT_A_TIME = 1000


def stored_vectors(encoder: Encoder, treebank: Treebank, lexicon: Lexicon) -> np.ndarray:
    """Returns [word, size] in float16, mapped from disk."""
    shape = sum(treebank.lengths), encoder.size

    def sentences() -> Iterator[list[str]]:
        return (list(map(lexicon.normalize, forms)) for forms in treebank.sentences())

    def write(folder: Path) -> None:
        vectors = np.lib.format.open_memmap(folder / _FILE, "w+", np.float16, shape)
        remaining, done, progress = sentences(), 0, ThrottledLog()
        while chunk := list(itertools.islice(remaining, _SENTENCES_AT_A_TIME)):
            progress.tell(f"Running the encoder: {done:,} of {shape[0]:,} words.")
            encoded = encoder.vectors(chunk)
            vectors[done : done + len(encoded)] = encoded
            done += len(encoded)
        vectors.flush()

    digest = hashlib.sha256()
    for part in json_list(map(json.dumps, sentences())):
        digest.update(part)
    identity = [encoder.fingerprint.whole, encoder.layers, digest.hexdigest()]
    return np.load(cached_folder("vectors", identity, write) / _FILE, mmap_mode="r")
