"""What a treebank shows of how its language is written, and the ids of the splitter's features."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from longloom.tagger.raw.units import PARAGRAPH, Units, numbers_among

UNKNOWN = 0


class TextRows(NamedTuple):
    features: Int[Any, "*row place feature"]
    paragraphs: Int[Any, "*row place"]
    rarities: Float[Any, "*row place feature"] | None = None
    """For training: 1 over one more than each feature's count."""
    labels: Int[Any, "*row place two"] | None = None
    """For training: how each unit ends a token, and whether it ends a sentence."""


@dataclasses.dataclass(frozen=True)
class Orthography:
    keys: list[int]
    """The hashes of the features that training saw more than once, in order."""
    counts: list[int]
    is_spaced: bool
    """Whether spaces part most words."""
    has_spaces_in_words: bool
    multiword_tokens: dict[str, int]
    """How often each token stands for certain words. Tabs part them."""
    lower_case_words: list[int] = dataclasses.field(default_factory=list)
    """The hashes of the words that training saw with a small first letter, in order."""
    lower_case_counts: list[int] = dataclasses.field(default_factory=list)

    def rows(self, units: Units) -> TextRows:
        """Returns one row, without its axis."""
        keys = units.keys(units.capitals(*self._lower_case))
        features = numbers_among(self._keys, keys).astype(np.int32)
        is_last = units.gaps == PARAGRAPH
        return TextRows(features, np.cumsum(is_last, dtype=np.int32) - is_last)

    @functools.cached_property
    def rarities(self) -> np.ndarray:
        return 1 / (1 + np.array([0, *self.counts], np.float32))

    @functools.cached_property
    def _lower_case(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.lower_case_words, np.int64), np.array(self.lower_case_counts, int)

    @functools.cached_property
    def _keys(self) -> np.ndarray:
        return np.array(self.keys, np.int64)
