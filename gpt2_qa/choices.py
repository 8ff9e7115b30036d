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
from longloom.gpt2_qa.keys import Key, detail_keys, key_vectors, pair_key
from longloom.gpt2_qa.load import PairModel
from longloom.gpt2_qa.metrics import plain
from longloom.gpt2_qa.reranking import CANDIDATES, Reranker
from longloom.gpt2_qa.sentences import SentenceEncoder

ENCODERS = ("sentence-transformers/all-mpnet-base-v2", "mixedbread-ai/mxbai-embed-large-v1")
"""They are about equally good, but make different mistakes."""
RERANKER, NO_RERANKER = "google/flan-t5-large", "none"
THRESHOLD, FALLBACK = 0.44, "I don't know."
CHOICE_FLAGS = [
    Flag("choices", str, "Give only answers from this table of pairs, or this .txt of answers."),
    Flag("encoder", list, "What finds them: a Hub name or a folder. May be repeated.", [*ENCODERS]),
    Flag(
        "reranker",
        str,
        f"A Flan-T5 that judges the nearest, or `{NO_RERANKER}`. "
        f"Default: {RERANKER}, unless you name an --encoder.",
    ),
    Flag("threshold", float, "The confidence below which no stored answer is given.", THRESHOLD),
    Flag("fallback", str, "What is said instead.", FALLBACK),
]
_COSINE_PER_NAT = 0.05


class Ranked(NamedTuple):
    text: str
    confidence: float
    """The encoders' mean cosine to the nearest key, moved by the reranker. It is no probability."""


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
        reranker: str | None = None,
        threshold: float = THRESHOLD,
        reading: PairReading | None = None,
    ):
        require(-1 <= threshold <= 1, f"--threshold {threshold} must be from -1 to 1: a cosine.")
        pairs = _stored_pairs(source, reading or PairReading(), model.config.data.sides)
        self._threshold = threshold
        names = [encoder] if isinstance(encoder, str) else encoder
        require(names, "Choices need at least one encoder.")
        self._encoders = [SentenceEncoder(name, model.mesh) for name in names]
        if reranker is None:  # Other encoders may be for another language, or for speed.
            reranker = RERANKER if tuple(names) == ENCODERS else NO_RERANKER
        self._reranker = None if reranker == NO_RERANKER else Reranker(reranker, model.mesh)
        self._keys = [*(pair_key(*pair) for pair in pairs), *detail_keys(pairs)]
        self._vectors = np.hstack([key_vectors(encoder, self._keys) for encoder in self._encoders])
        self._known: dict[str, list[int]] = {}
        for number, (question, _) in enumerate(pairs):
            self._known.setdefault(plain(question), []).append(number)

    def warm_up(self) -> None:
        for encoder in self._encoders:
            encoder.warm_up()
        if self._reranker:
            self._reranker.warm_up()

    def count_missing(self, references: Iterable[Sequence[str]]) -> int:
        """Returns how many questions have none of their right answers among those stored."""
        stored = {plain(key.answer) for key in self._keys}
        return sum(stored.isdisjoint(map(plain, own)) for own in references)

    def choose(self, prompt: Prompt) -> Choice:
        """Of a conversation, only the user's last turn counts."""
        asked = [prompt] if isinstance(prompt, str) else [x.text for x in prompt if x.role == USER]
        question = asked[-1] if asked else ""
        keys, confidences = self._nearest(question)
        if self._reranker and question.strip() and plain(question) not in self._known:
            confidences += _COSINE_PER_NAT * self._reranker.nats(question, [x.title for x in keys])
        ranking = [
            Ranked(keys[i].answer, round(float(confidences[i].clip(-1, 1)), 4))
            for i in np.argsort(-confidences, kind="stable")
        ]
        abstains = ranking[0].confidence < self._threshold or not question.strip()
        return Choice(None if abstains else ranking[0].text, ranking)

    def _nearest(self, question: str) -> tuple[list[Key], np.ndarray]:
        """Returns the nearest key of each of the nearest answers, and its cosine."""
        vectors = [encoder.vectors([question])[0] for encoder in self._encoders]
        cosines = self._vectors @ np.hstack(vectors) / len(vectors)
        if question.strip():
            cosines[self._known.get(plain(question), [])] = 1
        else:
            cosines[:] = -1
        nearest: dict[str, int] = {}
        for number in np.argsort(-cosines, kind="stable"):
            nearest.setdefault(self._keys[number].answer, number)
        numbers = list(nearest.values())[:CANDIDATES]
        return [self._keys[number] for number in numbers], cosines[numbers]


def wants_choices(flags: Flags) -> bool:
    """Refuses a flag that would seem to hold invention back, and do nothing."""
    changed = [f"--{flag.name}" for flag in CHOICE_FLAGS if flags.get(flag.name) != flag.default]
    require(
        flags.choices is not None or not changed,
        f"Without --choices the model answers freely, and has no use for {', '.join(changed)}.",
    )
    return flags.choices is not None


def choices_from_flags(model: PairModel, flags: Flags) -> Choices:
    options = flags.pick("encoder", "reranker", "threshold")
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
