"""Draws a dependency tree as SVG: the words in a row, and arcs from each head above them."""

import itertools
import unicodedata
from collections.abc import Sequence

from longloom.common.base.pages import as_text
from longloom.tagger.conllu import NO_VALUE
from longloom.tagger.scores.comparison import ABOVE_ROOT, NO_HEAD
from longloom.tagger.scores.mistakes import Excerpt

STYLE = """
svg { display: block; font: 13px ui-monospace, monospace; text-anchor: middle; }
svg path { fill: none; stroke: #777; }
svg .small { font-size: 10px; fill: #555; paint-order: stroke; stroke: #fff; stroke-width: 3px; }
svg .focus text { fill: #c00; font-weight: 700; }
svg .focus path { stroke: #c00; stroke-width: 2px; }
"""
_LETTER, _SMALL_LETTER, _GAP = 8, 6, 16
_LEVEL, _BELOW = 16, 36


def tree(excerpt: Excerpt) -> str:
    labelled = zip(excerpt.forms, excerpt.tags, excerpt.relations, strict=True)
    widths = [
        _GAP + max(_LETTER * _cells(form), _SMALL_LETTER * max(_cells(tag), _cells(relation)))
        for form, tag, relation in labelled
    ]
    rights = itertools.accumulate(widths)
    middles = [right - width // 2 for right, width in zip(rights, widths, strict=True)]
    levels = _levels(excerpt.heads)
    top = max(levels) + 1
    ground, parts = _LEVEL * (top + 1), []
    for word, (x, head) in enumerate(zip(middles, excerpt.heads, strict=True)):
        drawn = _text(excerpt.forms[word], x, ground + 16)
        drawn += _label(excerpt.tags[word], x, ground + 30)
        if head != NO_HEAD:
            y = ground - _LEVEL * (top if head == ABOVE_ROOT else levels[word])
            source = x if head == ABOVE_ROOT else middles[head] + (6 if head < word else -6)
            drawn += f'<path d="M{source} {ground}V{y}H{x}V{ground}l-3-6m3 6l3-6"/>'
            drawn += _label(excerpt.relations[word], (source + x) // 2, y - 2)
        parts.append(f'<g class="{"focus" if word == excerpt.focus else ""}">{drawn}</g>')
    return f'<svg width="{sum(widths)}" height="{ground + _BELOW}">{"".join(parts)}</svg>'


def _levels(heads: Sequence[int]) -> list[int]:
    """An arc stands above all shorter ones that it overlaps."""
    arcs = sorted((abs(head - word), word, head) for word, head in enumerate(heads) if head >= 0)
    levels, over_gaps = [0] * len(heads), [0] * len(heads)
    for length, word, head in arcs:
        gaps = slice(min(word, head), max(word, head))
        levels[word] = 1 + max(over_gaps[gaps])
        over_gaps[gaps] = [levels[word]] * length
    return levels


def _cells(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def _text(text: str, x: int, y: int, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" class="{style}">{as_text(text)}</text>'


def _label(text: str, x: int, y: int) -> str:
    return "" if text == NO_VALUE else _text(text, x, y, "small")
