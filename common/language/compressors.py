"""What ordinary compressors make of a text, as a yardstick for a model's bits per byte."""

import bz2
import lzma
from collections.abc import Callable

import numpy as np

from longloom.datasets.store.shards import TokenStore

COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {"bzip2": bz2.compress, "xz": lzma.compress}


def bits_per_byte(dataset: TokenStore, spans: np.ndarray) -> dict[str, float]:
    """Takes (start, stop) pairs. They are compressed as one file, which favours the compressors."""
    if not dataset.tokenizer.has_text:
        return {}
    text = b"".join(dataset.tokenizer.decode(dataset.read(*span)) for span in spans)
    return {name: 8 * len(pack(text)) / max(len(text), 1) for name, pack in COMPRESSORS.items()}
