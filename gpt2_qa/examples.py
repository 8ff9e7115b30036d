"""Pairs and conversations as the model reads them, and the split into training and dev."""

import collections
import dataclasses
import functools
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np

from longloom.common.base.errors import require
from longloom.common.base.logs import ThrottledLog, log
from longloom.datasets.qa.chats import USER, Exchange, Turn
from longloom.datasets.qa.store import PairStore
from longloom.datasets.store.splits import held_out_groups
from longloom.gpt2_qa.chats import ChatFormat, Separated
from longloom.gpt2_qa.config import Gpt2Config

_FEWEST_TO_SPLIT = 1000
_HELD_OUT_SHARE = 50
_MOST_HELD_OUT = 1000


class Example(NamedTuple):
    inputs: np.ndarray
    """All ids but the last, which predicts nothing."""
    labels: np.ndarray
    scored: np.ndarray | None = None
    """The inputs that predict the labels, if those are not simply the last."""

    @property
    def predicting(self) -> np.ndarray | slice:
        return slice(-len(self.labels), None) if self.scored is None else self.scored


@dataclasses.dataclass(frozen=True, eq=False)
class Examples:
    """Some of a store's examples. The arrays describe all of them, and `chosen` picks."""

    store: PairStore
    read: Callable[[int], Example]
    all_sizes: np.ndarray
    pairs: np.ndarray
    """The pair in the store with which each example ends."""
    questions: np.ndarray
    """A checksum of each one's first question."""
    shared: int
    """How many inputs all have in common, before any that is scored."""
    chosen: np.ndarray

    @classmethod
    def whole(
        cls, store: PairStore, config: Gpt2Config, name: object, chat: ChatFormat | None = None
    ) -> "Examples":
        """Reports the pairs that are too long."""
        data = config.data
        if data.turn_end or data.system or data.opening or store.conversations:
            chat = chat or Separated(store.shards.tokenizer, data.system, data.opening)
            return _of_conversations(store, config, name, chat)
        return _of_pairs(store, config, name)

    def __len__(self) -> int:
        return len(self.chosen)

    def __getitem__(self, i: int) -> Example:
        return self.read(self.chosen[i])

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """The number of inputs and of labels of each example."""
        return self.all_sizes[self.chosen]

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
    questions = examples.questions[examples.chosen]
    _, group, copies = np.unique(questions, return_inverse=True, return_counts=True)
    wanted = min(len(examples) // _HELD_OUT_SHARE, _MOST_HELD_OUT)
    held = held_out_groups(copies, wanted, largest=max(wanted, copies.min()))[group]
    require(not held.all(), f"{name} has one question only, so none can be held out. Give --dev.")
    return examples.select(~held), examples.select(held)


def directed(store: PairStore, config: Gpt2Config) -> list[Exchange]:
    """A model that writes the question for an answer sees no earlier turns."""
    if config.data.direction == "QtoA":
        return store.exchanges()
    return [Exchange(answer, question) for question, answer in store.texts()]


def references_of(exchanges: list[Exchange]) -> dict[tuple[Turn, ...], list[str]]:
    """Pairs with one prompt are one question with several right answers."""
    references: dict[tuple[Turn, ...], list[str]] = {}
    for exchange in exchanges:
        references.setdefault(exchange.prompt, []).append(exchange.answer)
    return references


def _of_pairs(store: PairStore, config: Gpt2Config, name: object) -> Examples:
    """`source SEPARATOR target END`, from the stored ids."""
    tokenizer, sides, limits = store.shards.tokenizer, config.data.sides, config.limits

    def read(number: int) -> Example:
        source, target = store.read(number)[sides]
        labels = np.concatenate([target, [tokenizer.end_id]])[: limits[1]]
        parts = [source[: limits[0] - 1], np.array([tokenizer.separator_id]), labels[:-1]]
        return Example(np.concatenate(parts), labels)

    lengths, every = store.lengths[:, sides], np.arange(len(store))
    _report_cuts((lengths >= limits).sum(axis=0).tolist(), len(store), config, name)
    sources, labels = np.minimum(lengths + 1, limits).T
    sizes = np.stack([sources + labels - 1, labels], axis=1)
    return Examples(store, read, sizes, every, store.checksums[:, 0], 0, every)


def _of_conversations(
    store: PairStore, config: Gpt2Config, name: object, chat: ChatFormat
) -> Examples:
    """An exchange joins the example before it if its prompt starts with all of that."""
    exchanges = directed(store, config)
    examples, pairs = list[Example](), list[int]()
    so_far: np.ndarray = np.zeros(0)
    for number, (prompt, answer) in enumerate(_encoded(exchanges, config, name, chat)):
        ids = np.concatenate([prompt, answer], dtype=np.int32)
        example = Example(ids[:-1], answer, np.arange(len(prompt), len(ids), dtype=np.int32) - 1)
        if examples and np.array_equal(prompt[: len(so_far)], so_far):
            earlier, _ = examples.pop(), pairs.pop()
            scored = np.r_[earlier.scored, example.scored]
            example = Example(example.inputs, np.append(earlier.labels, answer), scored)
        examples.append(example)
        pairs.append(number)
        so_far = ids
    sizes = np.array([(len(example.inputs), len(example.labels)) for example in examples])
    firsts = (next(x.text for x in exchanges[i].prompt if x.role == USER) for i in pairs)
    questions = np.array([zlib.crc32(text.encode(errors="replace")) for text in firsts])
    every, shared = np.arange(len(examples)), _shared_start(examples)
    return Examples(store, examples.__getitem__, sizes, np.array(pairs), questions, shared, every)


def _encoded(
    exchanges: list[Exchange], config: Gpt2Config, name: object, chat: ChatFormat
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    cuts, progress = collections.Counter[str](), ThrottledLog()
    source_limit, target_limit = config.limits
    for number, exchange in enumerate(exchanges):
        progress.tell(f"Laid out {number:,} of {len(exchanges):,} pairs.")
        prompt, is_cut = chat.fitted(exchange.prompt, source_limit)
        answer = chat.answer(exchange.prompt, exchange.answer)
        cuts.update(source=is_cut, target=len(answer) > target_limit)
        yield prompt, answer[:target_limit]
    _report_cuts([int(cuts["source"]), int(cuts["target"])], len(exchanges), config, name)


def _shared_start(examples: list[Example]) -> int:
    length = min(int(example.scored[0]) for example in examples if example.scored is not None)
    first = examples[0].inputs
    for example in examples:
        differing = np.flatnonzero(example.inputs[:length] != first[:length])
        length = int(differing[0]) if len(differing) else length
    return length


def _report_cuts(counts: list[int], pairs: int, config: Gpt2Config, name: object) -> None:
    for count, side, limit in zip(counts, ("source", "target"), config.limits, strict=True):
        if count:
            log.warning(
                f"{name}: {count:,} of {pairs:,} {side}s are truncated to {limit:,} "
                "tokens. --max_answer_len divides the positions between question and answer."
            )
