"""Reads .npy files of ids: the Reformer trainer's arrays of documents, and plain rows."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from longloom.common.base.buckets import downloaded
from longloom.common.base.errors import require
from longloom.common.base.pickles import holds_objects, load_array
from longloom.datasets.store.shards import Encoded
from longloom.tokenize.byte_level import GPT2_ORDER, ByteTokenizer
from longloom.tokenize.tokenizer import Tokenizer

_SLICE = 1 << 20


def holds_documents(path: Path) -> bool:
    """Looks for a list of documents, which NumPy stores as a matrix if all are as long."""
    return holds_objects(path) or load_array(downloaded(path)).ndim == 2


def read_array(path: Path, tokenizer: Tokenizer) -> Iterator[Encoded]:
    """A plain row is one document in the ids of `tokenizer`. The ids of a list stand for bytes."""
    array = load_array(downloaded(path))
    require(array.ndim in (1, 2), f"{path} must hold a row of ids, or a list of such rows.")
    is_list = array.dtype.hasobject or array.ndim == 2
    written_by = ByteTokenizer(GPT2_ORDER) if is_list else tokenizer
    for number, document in enumerate(array if is_list else [array], start=1):
        place = f"{path}, document {number}"
        ids = _whole_numbers(document, place)
        for start in range(0, len(ids), _SLICE):
            part = ids[start : start + _SLICE]
            written_by.check(part, place)
            size = written_by.count_bytes(part)
            if written_by.fingerprint != tokenizer.fingerprint:
                part = tokenizer.encode(written_by.decode(part))
            yield Encoded(part, size, False)
        yield Encoded(np.empty(0, np.int32), 0, True)


def _whole_numbers(document: object, place: str) -> np.ndarray:
    if isinstance(document, np.ndarray) and document.dtype.hasobject:
        document = document.tolist()
    if isinstance(document, list) and all(isinstance(i, int | np.integer) for i in document):
        document = np.array(document)
    ids = document if isinstance(document, np.ndarray) else np.array(None)
    require(
        ids.ndim == 1 and (ids.dtype.kind in "iu" or not ids.size),
        f"{place}: expected a row of whole numbers.",
    )
    return ids
