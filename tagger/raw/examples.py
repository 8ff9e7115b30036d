"""Rebuilds a treebank's text, and cuts it into labelled rows for the splitter to learn from."""

import collections
import functools
from collections.abc import Callable

import numpy as np

from longloom.common.base.shard import Shard
from longloom.tagger.raw.network import INSIDE, MULTIWORD_END, TOKEN_END
from longloom.tagger.raw.orthography import Orthography, TextRows
from longloom.tagger.raw.units import COMMON, NO_GAP, PARAGRAPH, SPACE, Units, cut
from longloom.tagger.treebank import Treebank

_ROW_UNITS, _MOST_FEATURES = 256, 40_000
_REORDERED, _NEW_PARAGRAPH = 0.3, 0.05
"""How often a sentence is parted from the next, and how often an empty line is put after it."""
_MOST_UNMARKED = 0.1


class LabelledText:
    def __init__(self, treebank: Treebank):
        assert treebank.writings is not None
        self._multiword_tokens = collections.Counter[str]()
        units, gaps, ends, stops = [], [], [], []
        cut_once = functools.cache(cut)
        for tokens in treebank.tokens():
            for token in tokens:
                own, spaces = cut_once(token.form)
                if not own:
                    continue
                units += own
                gaps += [SPACE if space else NO_GAP for space in spaces[:-1]] + [token.gap]
                ends += [INSIDE] * (len(own) - 1)
                ends.append(MULTIWORD_END if len(token.words) > 1 else TOKEN_END)
                if len(token.words) > 1:
                    self._multiword_tokens["\t".join([token.form, *token.words])] += 1
            stops.append(len(units))
        self._units = Units.of(units, np.array(gaps))
        self._ends, self._stops = np.array(ends, np.int8), np.unique([0, *stops])[1:]
        self._lower_case = np.unique(self._units.lower_case_words(), return_counts=True)
        self._capitals = self._units.capitals(*self._lower_case)
        self.spaced_share = float((self._units.gaps[self._ends != INSIDE] != NO_GAP).mean())
        """The share of the tokens that a space follows."""

    def orthography(self) -> Orthography:
        keys, counts = np.unique(self._units.keys(self._capitals), return_counts=True)
        common = np.sort(np.argsort(-counts, kind="stable")[:_MOST_FEATURES])
        common = common[counts[common] > 1]
        return Orthography(
            keys=keys[common].tolist(),
            counts=counts[common].tolist(),
            is_spaced=self.spaced_share > 0.5,
            has_spaces_in_words=bool(self._units.gaps[self._ends == INSIDE].any()),
            multiword_tokens=dict(self._multiword_tokens),
            lower_case_words=self._lower_case[0].tolist(),
            lower_case_counts=self._lower_case[1].tolist(),
        )

    def shuffled(
        self, orthography: Orthography, rows: int, seed: int
    ) -> Callable[[int, Shard], TextRows]:
        """Returns a reader of each step's rows. Each epoch joins the sentences in a new order."""
        count = -(-len(self._ends) // (rows * _ROW_UNITS))

        @functools.lru_cache(2)
        def epoch(number: int) -> tuple[TextRows, np.ndarray]:
            rng = np.random.default_rng([seed, number, 1])
            units, labels = self._reordered(rng, orthography.is_spaced)
            starts = _ROW_UNITS * rng.permutation(count * rows).reshape(count, rows)
            return orthography.rows(units)._replace(labels=labels), starts

        def read(step: int, shard: Shard) -> TextRows:
            text, starts = epoch(step // count)
            assert text.labels is not None
            places = starts[step % count, shard.of(rows), None] + np.arange(_ROW_UNITS)
            places %= len(self._ends)
            features = text.features[places]
            rarities = orthography.rarities[features]
            return TextRows(features, text.paragraphs[places], rarities, text.labels[places])

        return read

    def _reordered(self, rng: np.random.Generator, is_spaced: bool) -> tuple[Units, np.ndarray]:
        lengths, gaps = np.diff(self._stops, prepend=0), self._units.gaps.copy()
        is_parted, is_broken, is_joined = rng.random((3, len(lengths)))
        last = gaps[self._stops - 1]
        if not is_spaced:  # Such a treebank may still leave out SpaceAfter=No between sentences.
            last[(last == SPACE) & (is_joined < 0.7)] = NO_GAP
        gaps[self._stops - 1] = np.where(is_broken < _NEW_PARAGRAPH, PARAGRAPH, last)
        runs = np.cumsum(is_parted < _REORDERED)
        ranks = rng.permutation(runs[-1] + 1)[runs]
        order = np.argsort(np.repeat(ranks, lengths), kind="stable")
        labels = np.stack([self._ends, np.zeros_like(self._ends)], axis=-1)
        labels[self._stops - 1, 1] = 1
        dropped = self._dropped_marks(rng, order)
        gaps[dropped - 1], labels[dropped - 1, 1] = gaps[dropped], 1
        order = np.resize(order[~np.isin(order, dropped)], len(order))
        return Units(*(part[order] for part in self._units._replace(gaps=gaps))), labels[order]

    def _dropped_marks(self, rng: np.random.Generator, order: np.ndarray) -> np.ndarray:
        """Makes more headlines, if the treebank has some: sentences without a closing mark.

        Only a common word's capital gives such an end away. Before any other, the splitter would
        learn to split at names.
        """
        is_letter = self._units.scripts != 0
        last = self._stops[np.diff(self._stops, prepend=0) > 1] - 1
        marks = last[~is_letter[last] & is_letter[last - 1] & (self._ends[last - 1] != INSIDE)]
        following = np.roll(order, -1)[np.argsort(order)[marks]]
        marks = marks[self._capitals[following] == COMMON]
        share = min(_MOST_UNMARKED, 2 * is_letter[self._stops - 1].mean())
        return marks[rng.random(len(marks)) < share]
