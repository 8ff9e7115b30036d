"""Pairs as the model reads them, `source SEP target END`, and the split into training and dev."""

import dataclasses
import functools
from typing import NamedTuple, Self

import numpy as np

from longloom.common.base.errors import require
from longloom.common.base.logs import log
from longloom.datasets.qa.store import PairStore
from longloom.datasets.store.splits import held_out_groups
from longloom.gpt2_qa.config import Gpt2Config

_FEWEST_TO_SPLIT = 1000
_HELD_OUT_SHARE = 50
_MOST_HELD_OUT = 1000


class Example(NamedTuple):
    inputs: np.ndarray
    """The source, the separator and the target but for its last id, which predicts nothing."""
    labels: np.ndarray
    """What the last inputs predict."""


@dataclasses.dataclass(frozen=True, eq=False)
class Examples:
    store: PairStore
    config: Gpt2Config
    chosen: np.ndarray

    @classmethod
    def whole(cls, store: PairStore, config: Gpt2Config, name: object) -> Self:
        """Reports the pairs that are too long."""
        cut = (store.lengths[:, config.data.sides] >= config.limits).sum(axis=0)
        for count, side, limit in zip(cut, ("source", "target"), config.limits, strict=True):
            if count:
                log.warning(
                    f"{name}: {count:,} of {len(store):,} {side}s are truncated to {limit:,} "
                    "tokens. --max_answer_len divides the positions between question and answer."
                )
        return cls(store, config, np.arange(len(store)))

    def __len__(self) -> int:
        return len(self.chosen)

    def __getitem__(self, i: int) -> Example:
        tokenizer, (source_limit, target_limit) = self.store.shards.tokenizer, self.config.limits
        source, target = self.store.read(self.chosen[i])[self.config.data.sides]
        labels = np.append(target, tokenizer.end_id)[:target_limit]
        parts = [source[: source_limit - 1], np.array([tokenizer.separator_id]), labels[:-1]]
        return Example(np.concatenate(parts), labels)

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """The number of inputs and of labels of each example."""
        lengths = self.store.lengths[self.chosen][:, self.config.data.sides]
        sources, labels = np.minimum(lengths + 1, self.config.limits).T
        return np.stack([sources + labels - 1, labels], axis=1)

    def select(self, which: np.ndarray) -> Self:
        return dataclasses.replace(self, chosen=self.chosen[which])

    def thin_out(self, tokens: int) -> Self:
        """Returns evenly spaced examples with about that many inputs, or all if they have fewer."""
        count = min(len(self), -(-tokens * len(self) // self.sizes[:, 0].sum()))
        return self.select(np.linspace(0, len(self) - 1, count).astype(int))


def hold_out(examples: Examples, name: object) -> tuple[Examples, Examples]:
    """Returns training and held-out pairs. Pairs with one question share their fate."""
    if len(examples) < _FEWEST_TO_SPLIT:
        log.warning(
            f"With fewer than {_FEWEST_TO_SPLIT:,} pairs and no --dev, none is held out: "
            "the loss that is shown is that of the training pairs."
        )
        return examples, examples
    # Checksums put the questions in a fixed, shuffled order.
    questions = examples.store.checksums[examples.chosen, 0]
    _, group, copies = np.unique(questions, return_inverse=True, return_counts=True)
    wanted = min(len(examples) // _HELD_OUT_SHARE, _MOST_HELD_OUT)
    held = held_out_groups(copies, wanted, largest=max(wanted, copies.min()))[group]
    require(not held.all(), f"{name} has one question only, so none can be held out. Give --dev.")
    return examples.select(~held), examples.select(held)
