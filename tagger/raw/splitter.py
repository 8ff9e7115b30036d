"""Splits running text into sentences, tokens and words as it arrives, and loses no character."""

import itertools
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from longloom.common.base.errors import require
from longloom.common.base.logs import log
from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.nn.rngs import RowRngs
from longloom.common.parallel import meshes
from longloom.tagger.model import Tagger
from longloom.tagger.raw import rules
from longloom.tagger.raw.multiword import Expander
from longloom.tagger.raw.network import INSIDE, MULTIWORD_END, REACH, TOKEN_END
from longloom.tagger.raw.orthography import Orthography, TextRows
from longloom.tagger.raw.tokens import Segment, Token
from longloom.tagger.raw.units import NO_GAP, PARAGRAPH, Units, cut, gaps_of

LONGEST_SENTENCE = 25_000
_SLICE, _MOST_HELD = 1 << 17, 1 << 20
_ROWS, _ROW_UNITS = 8, 1024


class _Window(NamedTuple):
    """A stretch of text, with an entry for each unit."""

    text: str
    units: list[str]
    spaces: list[str]
    starts: np.ndarray
    gaps: np.ndarray

    @classmethod
    def of(cls, text: str, is_spaced: bool) -> "_Window":
        units, spaces = cut(text)
        sizes = np.fromiter(map(len, units), int) + np.fromiter(map(len, spaces), int)
        starts = len(text) - np.cumsum(sizes[::-1])[::-1]
        gaps, items = gaps_of(spaces, is_spaced), np.searchsorted(starts, rules.list_items(text))
        gaps[items[items > 0] - 1] = PARAGRAPH
        return cls(text, units, spaces, starts, gaps)


class Splitter:
    def __init__(
        self,
        abstract_model: AbstractModel[Tagger],
        orthography: Orthography,
        known: Container[str],
        mesh: Mesh,
    ):
        def score(parameters: Parameters, text: TextRows) -> tuple[Array, Array]:
            network = abstract_model.bind(parameters).segmenter
            ends = network(text, RowRngs.fixed(len(text.features)))
            return jax.nn.softmax(ends.token), ends.sentence > 0

        self._score, self._rows = meshes.by_rows(score, mesh), mesh.size * -(-_ROWS // mesh.size)
        self._orthography = orthography
        self._expand = Expander(orthography.multiword_tokens, known)

    def __call__(
        self, parameters: Parameters, blocks: Iterable[str], name: str
    ) -> Iterator[list[Segment]]:
        """Yields the sentences that each block settles. How the text is cut makes no difference."""
        text, offset, done = "", 0, 0  # The first `done` units of `text` are only context.
        for part in _slices(blocks):
            text += part
            require(
                len(text) <= _MOST_HELD + _SLICE,
                f"{name}, character {offset:,}: more than {_MOST_HELD:,} characters without the "
                "end of a sentence. Is it running text?",
            )
            window = _Window.of(text, self._orthography.is_spaced)
            if len(window.units) == done:
                continue
            if not part:
                window.gaps[-1] = PARAGRAPH
            ends, is_last = self._ends(parameters, window)
            stops = _sentence_stops(ends, is_last, done, _settled(window, not part), name)
            if stops:
                yield self._segments(window, ends, [done, *stops], offset)
                kept = max(0, stops[-1] - REACH)
                start = int(window.starts[kept])
                text, offset, done = text[start:], offset + start, stops[-1] - kept

    def _ends(self, parameters: Parameters, window: _Window) -> tuple[np.ndarray, np.ndarray]:
        """Returns how each unit ends a token, and whether it ends a sentence."""
        probs, is_last = self._scores(parameters, Units.of(window.units, window.gaps))
        kinds = np.where(probs[:, MULTIWORD_END] > probs[:, TOKEN_END], MULTIWORD_END, TOKEN_END)
        is_end = probs[:, INSIDE] < 0.5
        is_spaced = window.gaps != NO_GAP
        if self._orthography.has_spaces_in_words:
            is_spaced &= probs[:, INSIDE] < 0.9
        is_last &= is_end | is_spaced
        for start, stop in rules.whole_tokens(window.text):
            first, last = np.searchsorted(window.starts, [start, stop - 1], "right") - 1
            is_end[first:last], is_end[last], kinds[last] = False, True, TOKEN_END
            is_end[first - 1] |= first > 0
        is_end |= is_spaced | (window.gaps == PARAGRAPH)
        return np.where(is_end, kinds, INSIDE), is_last & is_end | (window.gaps == PARAGRAPH)

    def _scores(self, parameters: Parameters, units: Units) -> tuple[np.ndarray, np.ndarray]:
        """Rows overlap by the network's reach."""
        text, count, stride = self._orthography.rows(units), len(units.gaps), _ROW_UNITS - 2 * REACH
        started = []
        for first in range(0, count, self._rows * stride):
            places = first + stride * np.arange(self._rows)[:, None] + np.arange(_ROW_UNITS) - REACH
            inside = np.clip(places, 0, count - 1)
            paragraphs = np.where(places == inside, text.paragraphs[inside], -1)
            started.append(self._score(parameters, TextRows(text.features[inside], paragraphs)))
        probs, is_last = (np.concatenate(x) for x in zip(*jax.device_get(started), strict=True))
        middle = slice(REACH, -REACH)
        return probs[:, middle].reshape(-1, 3)[:count], is_last[:, middle].flatten()[:count]

    def _segments(
        self, window: _Window, ends: np.ndarray, borders: list[int], offset: int
    ) -> list[Segment]:
        text, starts, kinds, segments = window.text, window.starts.tolist(), ends.tolist(), []
        for first, stop in itertools.pairwise(borders):
            is_new = first == 0 or window.gaps[first - 1] == PARAGRAPH
            segment = Segment([], bool(is_new), text[: starts[0]] if first == 0 else "")
            for last in (first + np.flatnonzero(ends[first:stop])).tolist():
                start, end = starts[first], starts[last] + len(window.units[last])
                form = typed = text[start:end]
                if any(window.spaces[first:last]):
                    form = _form(window.units[first : last + 1], window.gaps[first:last])
                words = [form]
                if kinds[last] == MULTIWORD_END and " " not in form:
                    words = self._expand(form)
                segment.tokens.append(
                    Token(form, words, offset + start, typed, window.spaces[last])
                )
                first = last + 1
            segments.append(segment)
        return segments


def _slices(blocks: Iterable[str]) -> Iterator[str]:
    """Only the last is empty."""
    for block in blocks:
        yield from (block[start : start + _SLICE] for start in range(0, len(block), _SLICE))
    yield ""


def _settled(window: _Window, is_final: bool) -> int:
    """Returns how many units no later text can change. The last may still grow, as may its gap."""
    count = len(window.units)
    if is_final:
        return count
    breaks = np.flatnonzero(window.gaps[:-1] == PARAGRAPH)
    return max(count - REACH - 1, int(breaks[-1]) + 1 if len(breaks) else 0)


def _sentence_stops(
    ends: np.ndarray, is_last: np.ndarray, done: int, settled: int, name: str
) -> list[int]:
    tokens = done + np.flatnonzero(ends[done:settled])
    stops, first = [], 0
    for last in [*np.flatnonzero(is_last[tokens]).tolist(), len(tokens)]:
        while last - first >= LONGEST_SENTENCE:
            log.warning(f"{name}: a sentence is ended after {LONGEST_SENTENCE:,} tokens.")
            first += LONGEST_SENTENCE
            stops.append(int(tokens[first - 1]) + 1)
        if last < len(tokens):
            first = last + 1
            stops.append(int(tokens[last]) + 1)
    return stops


def _form(units: list[str], gaps: np.ndarray) -> str:
    return "".join(unit + " " * bool(gap) for unit, gap in zip(units, [*gaps, NO_GAP], strict=True))
