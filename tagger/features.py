"""Computes an encoder's vectors for a treebank once, and keeps them in the cache."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from longloom.common.base.files import cached_folder
from longloom.common.base.logs import ThrottledLog
from longloom.tagger.encoder import Encoder

_FILE = "vectors.npy"
_SENTENCES_AT_A_TIME = 1000


def stored_vectors(encoder: Encoder, sentences: Sequence[Sequence[str]]) -> np.ndarray:
    """Returns [word, size] in float16, mapped from disk."""
    text = hashlib.sha256(json.dumps(sentences).encode()).hexdigest()
    shape = sum(map(len, sentences)), encoder.size

    def write(folder: Path) -> None:
        vectors = np.lib.format.open_memmap(folder / _FILE, "w+", np.float16, shape)
        done, progress = 0, ThrottledLog()
        for start in range(0, len(sentences), _SENTENCES_AT_A_TIME):
            progress.tell(f"Running the encoder: {done:,} of {shape[0]:,} words.")
            some = encoder.vectors(sentences[start : start + _SENTENCES_AT_A_TIME])
            vectors[done : done + len(some)], done = some, done + len(some)
        vectors.flush()

    folder = cached_folder("vectors", [encoder.fingerprint.whole, encoder.layers, text], write)
    return np.load(folder / _FILE, mmap_mode="r")
