"""Cuts a document into GPTSAN's records: a prefix with masks, and a body. See docs/spout_lm.md."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from longloom.common.base.errors import require, require_choice
from longloom.tokenize.controls import ControlTokenizer

NO_LABEL = -1
_FRAME = 3  # The start, the end of the prefix, and one id of the body.
_OTHER_LINES = 4096


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    mode: str = "lm"
    length: int = 1280
    mask_share: float = 0.08
    most_masks: int = 100
    hybrid_rate: float = 1.0
    offset_masks: bool = True
    next_sentence: bool = False
    verbatim: bool = False

    def __post_init__(self) -> None:
        require_choice("--mode", self.mode, ("lm", "mlm", "hybrid"))
        require(4 <= self.length <= 1 << 20, f"A record cannot have {self.length} ids: 4 to 2**20.")
        require(0 <= self.mask_share <= 1, f"--num_mask {self.mask_share} must be from 0 to 1.")
        require(self.most_masks >= 0, f"--max_mask {self.most_masks} must be 0 or more.")
        require(0 <= self.hybrid_rate <= 1, f"--hybrid_rate {self.hybrid_rate} must be 0 to 1.")
        require(self.offset_masks or self.mode == "mlm", "--no_offset_mlm needs --mode mlm.")
        require(
            not self.next_sentence or self.mode != "lm",
            "--use_nextsent needs a prefix: --mode mlm or hybrid.",
        )

    def draw_prefix_length(self, draws: np.random.Generator) -> int:
        if self.mode == "hybrid" and draws.random() < self.hybrid_rate:
            return int(draws.integers(self.length - _FRAME, endpoint=True))
        return self.length - _FRAME if self.mode == "mlm" else 0


class Record(NamedTuple):
    """The fields are the features of a stored record."""

    x: np.ndarray
    y: np.ndarray
    i: int
    num_input: int


class OtherLines:
    """A bounded, changing sample of lines: the false first sentences of `--use_nextsent`."""

    def __init__(self, lines: list[bytes], draws: np.random.Generator):
        self._lines, self._draws = lines, draws

    def offer(self, line: bytes) -> None:
        if len(self._lines) < _OTHER_LINES:
            self._lines.append(line)
        else:
            self._lines[self._draws.integers(_OTHER_LINES)] = line

    def draw(self, but: bytes) -> bytes | None:
        tries = (self._lines[i] for i in self._draws.integers(len(self._lines), size=16))
        return next((line for line in tries if line.strip() and line != but), None)


class Cutter:
    """Reads on where the last record ended, in the middle of a line if need be."""

    def __init__(
        self,
        lines: Iterator[bytes],
        layout: Layout,
        tokenizer: ControlTokenizer,
        draws: np.random.Generator,
        others: OtherLines | None = None,
    ):
        self._lines, self._layout, self._tokenizer = lines, layout, tokenizer
        self._draws, self._others = draws, others
        self._held = np.zeros(0, np.int32)
        self._previous, self._upcoming = b"", next(lines, None)
        self.shortened = 0
        """How many ids of long runs the repeat id does not bring back."""

    @property
    def finished(self) -> bool:
        return self._upcoming is None and not len(self._held)

    def cut(self, number: int) -> Record:
        ids, length = self._tokenizer, self._layout.length
        x, y = np.full(length, ids.padding), np.full(length, NO_LABEL)
        size = self._layout.draw_prefix_length(self._draws)
        sentence, verdict = self._first_sentence(size)
        prefix = np.concatenate([sentence, self._take(size - len(sentence))])
        segment = len(prefix) + 1
        x[: segment + 1] = ids.start, *prefix, ids.segment
        self._mask(x, y, len(prefix), len(sentence), verdict)
        inputs, labels = self._body(length - segment - 1, plain_line=len(prefix) > 0)
        end = segment + len(labels)
        x[segment + 1 : end + 1], y[segment:end] = inputs, labels
        if self.finished:
            y[end], x[end + 1 : end + 2] = ids.end_id, ids.end_id
        return Record(x, y, number, segment)

    def _encode(self, line: bytes, clean: bool) -> np.ndarray:
        tokenizer = self._tokenizer
        line = line.decode().strip().encode() if tokenizer.rewrites else line
        return (tokenizer if clean else tokenizer.base).encode(line + b"\n")

    def _hold_line(self, clean: bool) -> bool:
        """Returns whether any text is left."""
        while not len(self._held) and self._upcoming is not None:
            self._previous, self._upcoming = self._upcoming, next(self._lines, None)
            self._held = self._encode(self._previous, clean)
            if self._others:
                self._others.offer(self._previous)
        return bool(len(self._held))

    def _take(self, count: int, clean: bool = False) -> np.ndarray:
        parts = [self._held[:0]]
        while count and self._hold_line(clean):
            parts.append(self._held[:count])
            self._held, count = self._held[count:], count - len(parts[-1])
        return np.concatenate(parts)

    def _body(self, room: int, plain_line: bool) -> tuple[list[int], list[int]]:
        labels = self._take(min(room, len(self._held))).tolist() if plain_line else []
        inputs = list(labels)
        while len(labels) < room and self._hold_line(clean=True):
            left = room - len(labels)
            # A line may be far longer than a record, so only as much is looked at as is needed.
            seen = 2 * left
            ids, places = self._tokenizer.shorten(self._held[:seen])
            while len(ids) <= left + 2 and seen < len(self._held):
                seen *= 2
                ids, places = self._tokenizer.shorten(self._held[:seen])
            used = places[left] if len(ids) > left else len(self._held)
            ids = ids[:left]
            self.shortened += int(used - len(ids) - (ids == self._tokenizer.repeat).sum())
            inputs += self._tokenizer.as_input(ids).tolist()
            labels += ids.tolist()
            self._held = self._held[used:]
        return inputs, labels

    def _first_sentence(self, size: int) -> tuple[np.ndarray, int]:
        """Returns a line with the id that ends it, and the label that says if the text follows."""
        ids, longest = self._tokenizer, min(self._layout.length // 2 - 1, size - 1)
        if not self._others or longest < 1:
            return self._held[:0], NO_LABEL
        other = self._others.draw(but=self._previous) if self._draws.random() < 0.5 else None
        if other:
            line = self._encode(other, clean=True)[:longest]
            return np.concatenate([line, [ids.stop]]), ids.end_id
        self._hold_line(clean=True)
        return np.concatenate([self._take(min(longest, len(self._held))), [ids.stop]]), ids.stop

    def _mask(self, x: np.ndarray, y: np.ndarray, size: int, sentence: int, verdict: int) -> None:
        layout, ids, draws = self._layout, self._tokenizer, self._draws
        offset = int(layout.offset_masks)
        if sentence:
            y[sentence - offset] = verdict
        count = min(int(layout.mask_share * size), layout.most_masks) - bool(sentence)
        places = draws.permutation(np.flatnonzero(x[: size + 1] < ids.start))[: max(count, 0)]
        y[places - offset], kinds = x[places], draws.random(len(places))
        random = draws.choice(ids.random_ids, len(places))
        x[places] = np.where(kinds < 0.8, ids.mask, np.where(kinds < 0.9, random, x[places]))
