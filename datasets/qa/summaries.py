"""gpt2-japanese's pseudo-summaries: a text's most typical sentence answers the rest of it."""

import collections

import numpy as np

from longloom.tokenize.tokenizer import Tokenizer

_FULL_STOPS = "。．｡、；：.,「『"  # noqa: RUF001


def sentences_of(ids: np.ndarray, tokenizer: Tokenizer) -> list[np.ndarray]:
    """Cuts after the first kind of stop that occurs. What follows the last one is left out."""
    for stop in map(tokenizer.encode, _FULL_STOPS):
        if 0 < len(stop) <= len(ids):
            runs = np.lib.stride_tricks.sliding_window_view(ids, len(stop))
            ends = np.flatnonzero((runs == stop).all(axis=1)) + len(stop)
            if len(ends):
                return np.split(ids, ends)[:-1]
    return []


def pseudo_summary(sentences: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the other sentences, and the one that shares the most ids with them."""
    everything = collections.Counter(np.concatenate(sentences).tolist())
    size = everything.total()

    def score(i: int) -> float:
        own = collections.Counter(sentences[i].tolist())
        shared = sum(everything[token] > count for token, count in own.items())
        return shared / own.total() + shared / (size - own.total())

    best = max(range(len(sentences)), key=score)
    return np.concatenate(sentences[:best] + sentences[best + 1 :]), sentences[best]
