"""What every tokenizer offers."""

import abc
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from longloom.common.base.errors import UserError
from longloom.common.base.files import write_atomically
from longloom.common.base.formats import Format
from longloom.common.base.logs import log
from longloom.common.base.text import to_bytes

FORMAT = Format("longloom.tokenizer")
DESCRIPTION_FILE = "kind.json"
VOCABULARY_FILE = "vocabulary.model"
_CHECKED_BYTES = 1 << 18

Ids = Sequence[int] | np.ndarray


class Tokenizer(abc.ABC):
    """Maps bytes to ids and back. Id 0 starts a row and pads it; `end_id` ends a document."""

    has_text = True
    takes_any_bytes = True
    clean = read_tags = False

    def __init__(self, kind: str, pieces: Sequence[bytes], end_id: int, vocabulary: bytes = b""):
        self.kind = kind
        self.end_id = self.separator_id = end_id
        self.barred_ids: tuple[int, ...] = (0,) if end_id else ()
        """Ids that are no text, and so are never sampled."""
        self.vocab_size = len(pieces)
        self._unchecked_bytes = _CHECKED_BYTES
        self._pieces = list(pieces)
        self._vocabulary = vocabulary
        self._more_files: dict[str, bytes] = {}

    def encode(self, text: str | bytes) -> np.ndarray:
        """Returns the ids of a text as int32, with no end token."""
        return self._encode(to_bytes(text, "encode") if isinstance(text, str) else text)

    def decode(self, ids: Ids) -> bytes:
        """Returns bytes, since ids may end inside a character."""
        self.check(ids, "decode")
        return b"".join(map(self._pieces.__getitem__, np.asarray(ids).tolist()))

    def to_text(self, ids: Ids) -> str:
        """Returns a whole text, with U+FFFD for bytes that form no character."""
        return self.decode(ids).decode(errors="replace")

    def warn_of_loss(self, data: bytes, source: object) -> None:
        """Warns, once, if the first texts that it is shown do not come back from their ids."""
        if self._unchecked_bytes <= 0 or self.clean or self.read_tags:
            return
        text = data[: self._unchecked_bytes].decode(errors="ignore")
        self._unchecked_bytes -= len(data)
        back = self.to_text(self.encode(text))
        if back != text:
            self._unchecked_bytes = 0
            changed = (i for i, (a, b) in enumerate(zip(text, back, strict=False)) if a != b)
            start = max(0, next(changed, min(len(text), len(back))) - 10)
            log.warning(
                f"{source}: with the {self.kind} tokenizer, text does not round-trip: "
                f"{text[start : start + 40]!r} comes back as {back[start : start + 40]!r}. "
                "A SentencePiece vocabulary from `tokenize train` keeps any text."
            )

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
        content = b"".join([self._vocabulary, *self._more_files.values()])
        digest = hashlib.sha256(content).hexdigest()[:12]
        if self.clean:
            digest += "-clean"
        return f"{self.kind}-{digest}" if content else self.kind

    def save(self, folder: Path) -> None:
        for name, content in {VOCABULARY_FILE: self._vocabulary, **self._more_files}.items():
            if content:
                write_atomically(folder / name, content)
        FORMAT.write(folder / DESCRIPTION_FILE, {"kind": self.kind, "clean": self.clean})

    @abc.abstractmethod
    def _encode(self, data: bytes) -> np.ndarray: ...

    def _as_text(self, data: bytes) -> str:
        try:
            return data.decode()
        except UnicodeDecodeError as error:
            near = data[max(0, error.start - 20) : error.end]
            raise UserError(
                f"The {self.kind} tokenizer needs UTF-8, and {near!r} is not."
            ) from None

    @functools.cached_property
    def _piece_sizes(self) -> np.ndarray:
        return np.array([len(piece) for piece in self._pieces])
