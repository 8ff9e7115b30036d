"""GPTSAN's seven control ids, on top of any tokenizer."""

import copy
from pathlib import Path

import numpy as np

from longloom.tokenize import plain_ids
from longloom.tokenize.japanese import rewriting
from longloom.tokenize.japanese import tokenizer as japanese
from longloom.tokenize.tokenizer import Ids, Tokenizer

_TAGS = rewriting.TAGS[-7:]
_PUNCTUATION = "。｡．.？！?!:：;；"  # noqa: RUF001
_SHORTEST_RUN = 3


class ControlTokenizer(Tokenizer):
    """The control ids are the last seven. SWE has them, and other vocabularies grow by seven.

    `rewrites` is GPTSAN's reading of SWE text: runs are shortened, and punctuation is one id.
    """

    def __init__(self, base: Tokenizer, verbatim: bool = False):
        size = base.vocab_size
        is_swe = base.kind == japanese.SWE
        own = base.kind == plain_ids.KIND or (is_swe and base.end_id == size - 1)
        first = size - len(_TAGS) if own else size
        pieces = base._pieces[:first]
        super().__init__(base.kind, [*pieces, *[b""] * len(_TAGS)], first + len(_TAGS) - 1)
        self.start, self.mask, self.stop, self.padding, self.repeat, self.segment = range(
            first, self.end_id
        )
        self.base, self.fingerprint, self.has_text = base, base.fingerprint, base.has_text
        self.rewrites = is_swe and not verbatim
        unused = {*range(first, self.end_id), *base.barred_ids} | ({base.end_id} - {self.end_id})
        self.barred_ids = tuple(sorted(unused - {self.repeat} if self.rewrites else unused))
        # GPTSAN leaves SWE's byte ids, which follow the others, out of runs and random draws.
        self._words = first - len(rewriting.BYTE_TAGS) if is_swe else first
        self.random_ids = np.setdiff1d(np.arange(self._words - is_swe), self.barred_ids)
        self.punctuation, self.line_break, self._cleaner = np.zeros(0, np.int32), -1, base
        if self.rewrites:
            marks = [ids[0] for ids in map(base.encode, _PUNCTUATION) if len(ids) == 1]
            self.punctuation, self.line_break = np.array(marks, np.int32), int(base.encode("\n")[0])
            self._cleaner = copy.copy(base)
            self._cleaner.clean = True

    def save(self, folder: Path) -> None:
        self.base.save(folder)

    def decode(self, ids: Ids) -> bytes:
        return self.base.decode(self._text_ids(ids))

    def to_text(self, ids: Ids) -> str:
        return self.base.to_text(self._text_ids(ids))

    def shorten(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Makes each run its id and the repeat id. Also returns where each new id was."""
        if not self.rewrites:
            return ids, np.arange(len(ids))
        starts = np.flatnonzero(np.diff(ids, prepend=-1))
        lengths = np.diff(starts, append=len(ids))
        nth = np.arange(len(ids)) - starts.repeat(lengths)
        in_run = (lengths >= _SHORTEST_RUN).repeat(lengths) & (ids < self._words)
        kept = np.flatnonzero(~in_run | (nth < 2))
        return np.where(in_run & (nth == 1), self.repeat, ids)[kept], kept

    def lengthen(self, before: int, ids: Ids) -> list[int]:
        """Makes each repeat id two more copies of the id before it."""
        result = []
        for i in np.asarray(ids).tolist():
            result += [before] * (_SHORTEST_RUN - 1) if i == self.repeat else [i]
            before = result[-1]
        return result

    def as_input(self, ids: np.ndarray) -> np.ndarray:
        return np.where(np.isin(ids, self.punctuation), self.stop, ids)

    def _encode(self, data: bytes) -> np.ndarray:
        return self._cleaner.encode(data)

    def _text_ids(self, ids: Ids) -> np.ndarray:
        self.check(ids, "decode")
        whole = np.array(self.lengthen(self.start, ids), np.int32)
        return whole[whole < self.start]
