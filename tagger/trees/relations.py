"""The relations that label a treebank's trees."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from longloom.tagger.conllu import NO_VALUE, ROOT

UNSPECIFIED = "dep"


class Relations(NamedTuple):
    of_roots: list[str]
    of_others: list[str]

    @classmethod
    def of(cls, heads: Iterable[str], relations: Iterable[str]) -> Self:
        arcs = set(zip(heads, relations, strict=True))
        arcs = {arc for arc in arcs if NO_VALUE not in arc}
        of_roots = {relation for head, relation in arcs if head == ROOT}
        of_others = {relation for head, relation in arcs if head != ROOT}
        return cls(sorted(of_roots), sorted(of_others))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.of_roots + self.of_others))

    def allowed(self) -> np.ndarray:
        """Returns [is a root, relation]."""
        return np.array([np.isin(self.names, own) for own in (self.of_others, self.of_roots)])
