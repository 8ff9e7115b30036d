"""Sentences as arrays with an entry for each word, from which batches are gathered."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from longloom.tagger.lexicon import Lexicon, Spelled
from longloom.tagger.packing import PackedRows, Packer
from longloom.tagger.tag_sets import UNLABELLED


class Batch(NamedTuple):
    spelled: Spelled
    positions: Int[Any, "row place"]
    """A word's place in its sentence, or -1 at padding."""
    sentences: Int[Any, "row place"]
    vectors: Float[Any, "row place size"] | None
    labels: Int[Any, "row place column"] | None


class Words:
    def __init__(
        self,
        sentences: Sequence[Sequence[str]],
        lexicon: Lexicon,
        vectors: np.ndarray | None = None,
        labels: np.ndarray | None = None,
    ):
        known: dict[str, int] = {}
        numbers = [known.setdefault(form, len(known)) for forms in sentences for form in forms]
        self._forms, self._spelled = np.array(numbers, np.int32), lexicon.spell(list(known))
        self._vectors, self._labels = vectors, labels
        self.packer = Packer([len(forms) for forms in sentences])

    def __len__(self) -> int:
        return len(self._forms)

    def batch(self, layout: PackedRows) -> Batch:
        forms, labels = self._forms[layout.items], None
        if self._labels is not None:
            labels = np.where(layout.items[..., None] < 0, UNLABELLED, self._labels[layout.items])
        return Batch(
            Spelled(*(part[forms] for part in self._spelled)),
            layout.positions,
            layout.sentences,
            None if self._vectors is None else np.asarray(self._vectors[layout.items]),
            labels,
        )
