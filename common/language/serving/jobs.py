"""One continuation that a client waits for: what it asked, and how each of its tokens is chosen.

Draws are made on the host, so that no request's settings cause a compilation.
"""

import collections
import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from longloom.common.language.network import LanguageModel
from longloom.common.language.sampling import Sampling

STOP, LENGTH, CANCELLED, FAILED = "stop", "length", "cancelled", "failed"


class Token(NamedTuple):
    id: int
    logprob: float | None = None
    likeliest: tuple[tuple[int, float], ...] = ()


Event = Token | str
"""A token, or the reason why no more will come."""


@dataclasses.dataclass(kw_only=True, eq=False)
class Job:
    model: LanguageModel
    prompt: np.ndarray
    """All that the model reads first, its start token included."""
    max_tokens: int
    sampling: Sampling
    draws: np.random.Generator
    emit: Callable[[Event], object]
    echoed: int = 0
    """How many of the prompt's last ids are emitted too, with their scores."""
    likeliest: int | None = None
    """How many other tokens are scored beside each. None leaves all scores out."""
    bias: Mapping[int, float] = dataclasses.field(default_factory=dict)
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    is_cancelled: bool = False

    def __post_init__(self) -> None:
        self._read, self._counts = 0, collections.Counter[int]()
        self.previous = int(self.prompt[0])
        """The next id for the model to read."""

    @property
    def length(self) -> int:
        return len(self.prompt) + self._counts.total()

    def skip(self, count: int) -> None:
        self._read += count
        self.previous = int(self.prompt[self._read])

    def take(self, logits: np.ndarray) -> str | None:
        """Takes the logits that follow `previous`. Returns the reason, if it is finished."""
        if self._read + 1 < len(self.prompt):
            self.skip(1)
            if self._read >= len(self.prompt) - self.echoed:
                self.emit(self._scored(self.previous, logits))
            return None
        if not self.max_tokens:
            return LENGTH
        self.previous = self._choose(logits)
        if self.previous == self.model.tokenizer.end_id:
            return STOP
        self._counts[self.previous] += 1
        self.emit(self._scored(self.previous, logits))
        return LENGTH if self._counts.total() == self.max_tokens else None

    def _choose(self, logits: np.ndarray) -> int:
        tokenizer, sampling = self.model.tokenizer, self.sampling
        scores = logits[: tokenizer.vocab_size].astype(np.float64)
        scores[list(self.bias)] += list(self.bias.values())
        counts = np.array(list(self._counts.values()))
        scores[list(self._counts)] -= self.presence_penalty + self.frequency_penalty * counts
        scores[list(tokenizer.barred_ids)] = -np.inf
        if self._counts.total() < self.model.min_tokens:
            scores[tokenizer.end_id] = -np.inf
        best = int(scores.argmax())
        if sampling.temperature == 0 or (self.model.eager_end and best == tokenizer.end_id):
            return best
        ids = np.arange(len(scores))
        if sampling.top_k or sampling.top_p < 1:
            ids = np.argsort(-scores)[: sampling.top_k or None]
        probs = np.exp((scores[ids] - scores[best]) / max(sampling.temperature, 1e-30))
        probs *= probs.cumsum() - probs < sampling.top_p * probs.sum()
        return int(self.draws.choice(ids, p=probs / probs.sum()))

    def _scored(self, token: int, logits: np.ndarray) -> Token:
        if self.likeliest is None:
            return Token(token)
        shifted = logits - logits.max()
        logprobs = (shifted - np.log(np.exp(shifted).sum()))[: self.model.tokenizer.vocab_size]
        count = min(self.likeliest, len(logprobs) - 1)
        ids = np.argpartition(-logprobs, count)[:count]
        ids = ids[np.argsort(-logprobs[ids])]
        likeliest = tuple(zip(ids.tolist(), logprobs[ids].tolist(), strict=True))
        return Token(token, float(logprobs[token]), likeliest)
