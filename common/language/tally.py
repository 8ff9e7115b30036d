"""Adds up tokens' losses: in all, for each document, and by position in the document."""

import json
import math
import zlib
from typing import Any

import numpy as np

from longloom.common.base.buckets import locate
from longloom.common.base.files import PathLike, write_atomically
from longloom.datasets.text.corpus import Corpus

BIN_STARTS = np.append(0, 2 ** np.arange(8, 32))
_OPENING_TOKENS = 60


def summarize(nats: float, tokens: int, text_bytes: int) -> dict[str, float]:
    return {
        "tokens": tokens,
        "bytes": text_bytes,
        "loss": nats / tokens,
        "perplexity": math.exp(min(nats / tokens, 700)),
        "bits_per_byte": nats / math.log(2) / max(text_bytes, 1),
    }


class Tally:
    def __init__(self, corpus: Corpus):
        self._corpus, self._tokenizer = corpus, corpus.dataset.tokenizer
        self._nats, self._tokens = np.zeros((2, len(corpus.starts), len(BIN_STARTS)))
        self._bytes = np.zeros(len(corpus.starts), int)

    def add(self, document: int, positions: np.ndarray, ids: np.ndarray, nats: np.ndarray) -> None:
        bins = np.searchsorted(BIN_STARTS, positions, side="right") - 1
        self._nats[document] += np.bincount(bins, nats, len(BIN_STARTS))
        self._tokens[document] += np.bincount(bins, None, len(BIN_STARTS))
        self._bytes[document] += self._tokenizer.count_bytes(ids)

    @property
    def tokens(self) -> int:
        return int(self._tokens.sum())

    def metrics(self, text_bytes: int | None = None) -> dict[str, float]:
        return summarize(float(self._nats.sum()), self.tokens, text_bytes or int(self._bytes.sum()))

    def report(
        self, text_bytes: int | None, by_position: bool, per_document: PathLike | None
    ) -> dict[str, Any]:
        """Returns what `evaluate` returns, and writes a JSON line for each document."""
        if per_document is not None:
            records = map(self._record, range(len(self._bytes)))
            lines = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
            write_atomically(locate(per_document), lines.encode())
        metrics: dict[str, Any] = self.metrics(text_bytes)
        if by_position:
            metrics["by_position"] = _curve(self._nats.sum(axis=0), self._tokens.sum(axis=0))
        return metrics

    def _record(self, document: int) -> dict[str, Any]:
        nats, tokens = self._nats[document], self._tokens[document]
        ids = self._corpus.dataset.read(
            self._corpus.starts[document], self._corpus.text_stops[document]
        )
        text = self._tokenizer.decode(ids) if self._tokenizer.has_text else ids.tobytes()
        metrics = summarize(nats.sum(), max(int(tokens.sum()), 1), int(self._bytes[document]))
        return {
            "document": document,
            "opening": self._tokenizer.to_text(ids[:_OPENING_TOKENS])
            if self._tokenizer.has_text
            else "",
            "checksum": zlib.crc32(text),
            **metrics,
            "tokens": int(tokens.sum()),
            "by_position": _curve(nats, tokens),
        }


def _curve(nats: np.ndarray, tokens: np.ndarray) -> list[dict[str, float]]:
    return [
        {"from": int(BIN_STARTS[i]), "tokens": int(tokens[i]), "loss": float(nats[i] / tokens[i])}
        for i in np.flatnonzero(tokens)
    ]
