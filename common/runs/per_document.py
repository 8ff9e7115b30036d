"""Reads what `evaluate --per_document` wrote, and compares two models on the same documents."""

import collections
import json
from typing import NamedTuple

import numpy as np

from longloom.common.base.buckets import locate
from longloom.common.base.errors import UserError, require
from longloom.common.base.files import PathLike
from longloom.common.base.text import TextReader

_RESAMPLES = 2000
FEWEST_DOCUMENTS = 10
"""Resampling fewer would give an interval that is too narrow."""


class Scores(NamedTuple):
    path: PathLike
    checksums: list[int]
    nats: np.ndarray
    text_bytes: int
    by_position: dict[int, float]
    """The mean loss from each position up to the next."""

    @property
    def bits_per_byte(self) -> float:
        return float(self.nats.sum() / np.log(2) / max(self.text_bytes, 1))


class Change(NamedTuple):
    """A share of the first model's loss, with its 95% interval if there are enough documents."""

    share: float
    interval: tuple[float, float] | None

    def __str__(self) -> str:
        if self.interval is None:
            return f"{self.share:+.1%} (an interval needs {FEWEST_DOCUMENTS} documents)"
        return f"{self.share:+.1%} ({self.interval[0]:+.1%} to {self.interval[1]:+.1%})"


def read_scores(path: PathLike) -> Scores:
    lines = list(filter(None, TextReader().lines(locate(path))))
    require(lines, f"{path} is empty.")
    nats: dict[int, float] = collections.defaultdict(float)
    tokens: dict[int, int] = collections.defaultdict(int)
    try:
        records = [json.loads(line) for line in lines]
        for part in (part for record in records for part in record["by_position"]):
            nats[part["from"]] += part["loss"] * part["tokens"]
            tokens[part["from"]] += part["tokens"]
        return Scores(
            path,
            [record["checksum"] for record in records],
            np.array([record["loss"] * record["tokens"] for record in records], float),
            sum(record["bytes"] for record in records),
            {start: nats[start] / tokens[start] for start in sorted(nats)},
        )
    except (ValueError, TypeError, KeyError, ZeroDivisionError):
        raise UserError(f"{path} is not what `evaluate --per_document` writes.") from None


def paired_change(first: Scores, second: Scores) -> Change:
    """A bootstrap that draws each document's two scores together."""
    require(
        first.checksums == second.checksums,
        f"{first.path} and {second.path} score different documents. Evaluate the same --data.",
    )
    count, share = len(first.nats), float(second.nats.sum() / first.nats.sum() - 1)
    if count < FEWEST_DOCUMENTS:
        return Change(share, None)
    draws = np.random.default_rng(0)
    samples = (draws.integers(count, size=count) for _ in range(_RESAMPLES))
    shares = [second.nats[i].sum() / first.nats[i].sum() - 1 for i in samples]
    low, high = np.percentile(shares, [2.5, 97.5]).tolist()
    return Change(share, (low, high))
