"""Packs examples end to end, so that padding costs next to nothing.

A compiled step has fixed shapes. So pairs are dealt to the steps in such a way that all get nearly
the same number of tokens, and one shape fits them. A step that needs another shape gets one from a
short ladder.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import grain
import jax
import numpy as np
from jaxtyping import Int

from longloom.common.base.shard import WHOLE, Shard
from longloom.gpt2_qa.examples import Example, Examples

_DEALT_STEPS = 256
_TYPICAL = 0.98
_MARGIN = 1.02
# For the tokens of a row, its labels, and its longest pair: the least size, and the ladder's step.
_FLOORS, _RUNGS = np.array([64, 64, 128]), np.array([2**0.5, 2, 2])


class Row(NamedTuple):
    """Pairs end to end. At padding, an index points past the end of what it indexes."""

    tokens: Int[Any, " tokens"]
    positions: Int[Any, " tokens"]
    slots: Int[Any, "pair position"]
    """Where that token is in the row."""
    places: Int[Any, " tokens"]
    """Where each token is in `slots`, flattened."""
    scored: Int[Any, " labels"]
    """The tokens that predict a label."""
    labels: Int[Any, " labels"]
    shared: Int[Any, " shared"]
    """The tokens that all pairs start with, such as a system prompt. The row has them once."""


def pack(
    examples: Sequence[Example], pairs: int, tokens: int, labels: int, longest: int, shared: int = 0
) -> Row:
    """Returns a row with room for that many pairs, tokens and labels."""
    shapes = (tokens, tokens, (pairs, longest), tokens, labels, labels, shared)
    padding = (0, 0, tokens, pairs * longest, tokens, 0, 0)
    row = Row(*(np.full(s, fill, np.int32) for s, fill in zip(shapes, padding, strict=True)))
    start = counted = 0
    for pair, example in enumerate(examples):
        inputs, targets = example.inputs, example.labels
        positions = np.arange(len(inputs))
        own = np.where(positions < shared, positions, start + positions)
        scored = slice(counted, counted + len(targets))
        row.tokens[own], row.positions[own], row.shared[:] = inputs, positions, inputs[:shared]
        row.slots[pair, positions], row.places[own] = own, pair * longest + positions
        row.scored[scored], row.labels[scored] = own[example.predicting], targets
        start, counted = start + len(inputs) - shared, scored.stop
    return row


def deal(sizes: np.ndarray, hands: int) -> np.ndarray:
    """Returns equally many items for each hand, with sums of `sizes` that are nearly equal.

    Each round gives out items of like size, the largest to the hand that has least, in the measure
    where that helps most. Rounds of unlike items come first, so that the others can make up.
    """
    rounds = np.argsort(sizes[:, 0], kind="stable").reshape(-1, hands)
    rounds = rounds[np.argsort(-sizes[rounds, 0].std(axis=1), kind="stable")]
    sums = np.zeros((hands, sizes.shape[1]))
    for items in rounds:
        measure = np.argmax(sizes[items].std(axis=0) * sums.std(axis=0))
        by_size = items[np.argsort(-sizes[items, measure], kind="stable")]
        items[np.argsort(sums[:, measure], kind="stable")] = by_size
        sums += sizes[items]
    return rounds.T


class Packer:
    """Turns the examples of a step into `rows` rows. Shapes suit the steps in `usual`."""

    def __init__(self, examples: Examples, rows: int, usual: np.ndarray):
        self._examples, self._rows, self._pairs = examples, rows, usual.shape[1] // rows
        needs = np.array([self._needs(self._split(step)) for step in usual])
        inputs, labels = examples.sizes.max(axis=0)
        self._most = np.array([self._pairs * inputs, self._pairs * labels, inputs])
        self._base = _MARGIN * np.quantile(needs, _TYPICAL, axis=0)

    def __call__(self, step: np.ndarray, shard: Shard = WHOLE) -> Row:
        """Negative numbers in `step` stand for no example."""
        hands = self._split(step)
        needs = np.maximum(self._needs(hands), np.minimum(_FLOORS, self._base))
        rungs = np.ceil(np.log(needs / self._base) / np.log(_RUNGS))
        shape = np.minimum(8 * np.ceil(self._base * _RUNGS**rungs / 8), self._most).astype(int)
        tokens, labels, longest = np.minimum(shape, shape[0]).tolist()
        room = self._pairs, tokens, labels, longest, self._examples.shared
        rows = [
            pack([self._examples[i] for i in hand[hand >= 0]], *room)
            for hand in hands[shard.of(len(hands))]
        ]
        return jax.tree.map(lambda *parts: np.stack(parts), *rows)

    def _split(self, step: np.ndarray) -> np.ndarray:
        return step[deal(self._sizes(step), self._rows)] if self._rows > 1 else step[None]

    def _needs(self, hands: np.ndarray) -> np.ndarray:
        sizes = self._sizes(hands)
        sums = sizes.sum(axis=1)
        sums[:, 0] -= self._examples.shared * ((hands >= 0).sum(axis=1) - 1)
        return np.append(sums.max(axis=0), sizes[..., 0].max())

    def _sizes(self, numbers: np.ndarray) -> np.ndarray:
        return self._examples.sizes[numbers] * (numbers >= 0)[..., None]


def training_batches(
    examples: Examples, pairs: int, rows: int, seed: int
) -> Callable[[int, Shard], Row]:
    """The pairs of step n depend only on the seed, the data and n, and not on `rows`.

    They come from one shuffled epoch after the other, and move only within 256 steps and an epoch.
    """
    count = len(examples)
    steps = max(1, min(_DEALT_STEPS, count // pairs))
    size = steps * pairs

    @functools.lru_cache(2)
    def epoch(number: int) -> np.ndarray:
        return np.random.default_rng([seed, number]).permutation(count)

    @functools.lru_cache(2)
    def stretch(number: int) -> np.ndarray:
        first, offset = divmod(number * size, count)
        epochs = [epoch(first + i) for i in range(math.ceil((offset + size) / count))]
        drawn = np.concatenate(epochs)[offset : offset + size]
        dealt = drawn[deal(examples.sizes[drawn], steps)]
        return np.random.default_rng([seed, number, 1]).permutation(dealt)

    packer = Packer(examples, rows, np.vstack([stretch(i) for i in range(_DEALT_STEPS // steps)]))
    return lambda n, shard: packer(stretch(n // steps)[n % steps], shard)


def scoring_batches(examples: Examples, pairs: int, rows: int) -> grain.MapDataset[Row]:
    """Every example once."""
    numbers = np.pad(np.arange(len(examples)), (0, -len(examples) % pairs), constant_values=-1)
    sizes = examples.sizes[numbers] * (numbers >= 0)[:, None]
    steps = numbers[deal(sizes, len(numbers) // pairs)]
    packer = Packer(examples, rows, steps)
    return grain.MapDataset.range(len(steps)).map(lambda n: packer(steps[n]))
