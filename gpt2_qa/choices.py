"""Answers that are never invented: the stored one that is nearest to a question, or none."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from longloom.common.base.buckets import locate
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags
from longloom.common.base.tables import suffix_of
from longloom.common.base.text import TextReader
from longloom.common.language.network import Prompt
from longloom.datasets.pairs import open_pairs
from longloom.datasets.qa.chats import USER
from longloom.datasets.qa.files import PairReading
from longloom.gpt2_qa.keys import detail_keys, key_vectors, pair_key
from longloom.gpt2_qa.load import PairModel
from longloom.gpt2_qa.metrics import plain
from longloom.gpt2_qa.reranking import CANDIDATES, Reranker
from longloom.gpt2_qa.sentences import SentenceEncoder

ENCODERS = ("sentence-transformers/all-mpnet-base-v2", "mixedbread-ai/mxbai-embed-large-v1")
"""They are about equally good, but make different mistakes."""
THRESHOLD, FALLBACK = 0.42, "I don't know."
CHOICE_FLAGS = [
    Flag("choices", str, "Give only answers from this table of pairs, or this .txt of answers."),
    Flag("encoder", list, "What finds them: a Hub name or a folder. May be repeated.", [*ENCODERS]),
    Flag("threshold", float, "The confidence below which no stored answer is given.", THRESHOLD),
    Flag("fallback", str, "What is said instead.", FALLBACK),
    Flag(
        "rerank", bool, "Let the trained model decide among stored answers that are close.", False
    ),
]
_RANKED = 5
_CLOSE, _SIMILARITY_PER_NAT = 0.15, 0.005


class Ranked(NamedTuple):
    text: str
    confidence: float
    """The encoders' mean cosine between the question and the nearest key. It is no probability."""


@dataclasses.dataclass(frozen=True)
class Choice:
    text: str | None
    """None if even the best is below the threshold."""
    ranking: list[Ranked]

    @property
    def confidence(self) -> float:
        return self.ranking[0].confidence

    def record(self, fallback: str) -> dict[str, Any]:
        return {
            "text": fallback if self.text is None else self.text,
            "abstained": self.text is None,
            "confidence": self.confidence,
            "ranking": [ranked._asdict() for ranked in self.ranking],
        }


class Choices:
    def __init__(
        self,
        model: PairModel,
        source: PathLike,
        *,
        encoder: str | Sequence[str] = ENCODERS,
        threshold: float = THRESHOLD,
        rerank: bool = False,
        reading: PairReading | None = None,
    ):
        require(-1 <= threshold <= 1, f"--threshold {threshold} must be from -1 to 1: a cosine.")
        pairs = _stored_pairs(source, reading or PairReading(), model.config.data.sides)
        self._threshold = threshold
        names = [encoder] if isinstance(encoder, str) else encoder
        require(names, "Choices need at least one encoder.")
        self._encoders = [SentenceEncoder(name, model.mesh) for name in names]
        keys = [*(pair_key(*pair) for pair in pairs), *detail_keys(pairs)]
        self._keys = np.hstack([key_vectors(encoder, keys) for encoder in self._encoders])
        self._answers, self._owners = np.unique(
            np.array([key.answer for key in keys], object), return_inverse=True
        )
        self._known: dict[str, list[int]] = {}
        for number, (question, _) in enumerate(pairs):
            self._known.setdefault(plain(question), []).append(number)
        self._reranker = Reranker(model) if rerank and model.step else None

    def warm_up(self) -> None:
        for encoder in self._encoders:
            encoder.warm_up()
        if self._reranker:
            self._reranker.warm_up()

    def count_missing(self, references: Iterable[Sequence[str]]) -> int:
        """Returns how many questions have none of their right answers among those stored."""
        stored = set(map(plain, self._answers))
        return sum(stored.isdisjoint(map(plain, own)) for own in references)

    def choose(self, prompt: Prompt) -> Choice:
        """Of a conversation, only the user's last turn counts."""
        asked = [prompt] if isinstance(prompt, str) else [x.text for x in prompt if x.role == USER]
        question = asked[-1] if asked else ""
        vectors = [encoder.vectors([question])[0] for encoder in self._encoders]
        cosines = self._keys @ np.hstack(vectors) / len(vectors)
        if question.strip():
            cosines[self._known.get(plain(question), [])] = 1
        else:
            cosines[:] = -1
        confidences = np.full(len(self._answers), -1.0)
        np.maximum.at(confidences, self._owners, cosines)
        best = np.argsort(-confidences, kind="stable")[:_RANKED]
        ranking = [Ranked(self._answers[i], round(float(confidences[i]), 4)) for i in best]
        if ranking[0].confidence < self._threshold or not question.strip():
            return Choice(None, ranking)
        ranking = self._reranked(question, ranking)
        return Choice(ranking[0].text, ranking)

    def _reranked(self, question: str, ranking: list[Ranked]) -> list[Ranked]:
        least = max(self._threshold, ranking[0].confidence - _CLOSE)
        close = [ranked for ranked in ranking[:CANDIDATES] if ranked.confidence >= least]
        if self._reranker is None or len(close) == 1 or ranking[0].confidence == 1:
            return ranking
        nats = self._reranker.nats(question, [ranked.text for ranked in close])
        scores = [ranked.confidence for ranked in close] - _SIMILARITY_PER_NAT * nats
        return [close[i] for i in np.argsort(-scores, kind="stable")] + ranking[len(close) :]


def wants_choices(flags: Flags) -> bool:
    """Refuses a flag that would seem to hold invention back, and do nothing."""
    changed = [f"--{flag.name}" for flag in CHOICE_FLAGS if flags.get(flag.name) != flag.default]
    require(
        flags.choices is not None or not changed,
        f"Without --choices the model answers freely, and has no use for {', '.join(changed)}.",
    )
    return flags.choices is not None


def choices_from_flags(model: PairModel, flags: Flags) -> Choices:
    options = flags.pick("encoder", "threshold", "rerank")
    return Choices(model, flags.choices, reading=PairReading.from_flags(flags), **options)


def _stored_pairs(source: PathLike, reading: PairReading, sides: slice) -> list[Sequence[str]]:
    """An answer without a question has an empty one."""
    path = locate(source)
    if not (path.is_file() and suffix_of(path) == ".txt"):
        return [pair[sides] for pair in open_pairs(source, None, reading).texts()]
    lines = (line.strip() for line in TextReader(reading.encoding).text(path).split("\n"))
    pairs: list[Sequence[str]] = [("", line) for line in lines if line]
    require(pairs, f"--choices {source} is empty. Write one answer on each line.")
    return pairs
