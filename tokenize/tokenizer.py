"""What every tokenizer offers."""

import abc
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from longloom.common.base.errors import UserError
from longloom.common.base.files import Format, write_atomically
from longloom.common.base.text import to_bytes

FORMAT = Format("longloom.tokenizer", 1)
DESCRIPTION_FILE = "kind.json"
VOCABULARY_FILE = "vocabulary.model"

Ids = Sequence[int] | np.ndarray


class Tokenizer(abc.ABC):
    """Maps bytes to ids and back. Id 0 starts a row and pads it; `end_id` ends a document."""

    has_text = True

    def __init__(self, kind: str, pieces: Sequence[bytes], end_id: int, vocabulary: bytes = b""):
        self.kind = kind
        self.end_id = end_id
        self.vocab_size = len(pieces)
        self._pieces = list(pieces)
        self._vocabulary = vocabulary

    def encode(self, text: str | bytes) -> np.ndarray:
        """Returns the ids of a text as int32, with no end token."""
        return self._encode(to_bytes(text, "encode") if isinstance(text, str) else text)

    def decode(self, ids: Ids) -> bytes:
        """Returns bytes, since ids may end inside a character. Control tokens give none."""
        self.check(ids, "decode")
        return b"".join(map(self._pieces.__getitem__, np.asarray(ids).tolist()))

    def check(self, ids: Ids, place: object) -> None:
        ids = np.asarray(ids)
        if ids.size and not 0 <= ids.min() <= ids.max() < self.vocab_size:
            wrong = ids.min() if ids.min() < 0 else ids.max()
            raise UserError(
                f"{place}: id {wrong} is outside the vocabulary of {self.vocab_size} ids "
                f"(tokenizer {self.fingerprint})."
            )

    def count_bytes(self, ids: np.ndarray) -> int:
        return int(self._piece_sizes[ids].sum())

    @functools.cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(self._vocabulary).hexdigest()[:12]
        return f"{self.kind}-{digest}" if self._vocabulary else self.kind

    def save(self, folder: Path) -> None:
        if self._vocabulary:
            write_atomically(folder / VOCABULARY_FILE, self._vocabulary)
        FORMAT.write(folder / DESCRIPTION_FILE, {"kind": self.kind})

    @abc.abstractmethod
    def _encode(self, data: bytes) -> np.ndarray: ...

    @functools.cached_property
    def _piece_sizes(self) -> np.ndarray:
        return np.array([len(piece) for piece in self._pieces])
