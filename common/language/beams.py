"""Beam search for one request. The device gives each beam's likeliest tokens, and this chooses."""

import numpy as np


class BeamSearch:
    """Ranks by mean log-probability, and ends once `width` whole answers beat every beam."""

    def __init__(self, width: int, max_tokens: int, end_id: int):
        self._width, self._max_tokens, self._end_id = width, max_tokens, end_id
        self._beams: list[list[int]] = [[] for _ in range(width)]
        self._scores = np.array([0.0] + [-np.inf] * (width - 1))
        self._ended: list[tuple[float, list[int]]] = []
        self.done = False

    @property
    def best(self) -> list[int]:
        return max(self._ended, key=lambda ended: ended[0])[1]

    def advance(self, scores: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Takes each beam's likeliest tokens. Returns the new beams' parents and tokens."""
        if self.done:
            return np.arange(self._width), ids[:, 0]
        totals, length = (self._scores[:, None] + scores).ravel(), len(self._beams[0]) + 1
        order = np.argsort(-totals, kind="stable")
        parents, tokens, totals = order // ids.shape[1], ids.ravel()[order], totals[order]
        ends, full = tokens == self._end_id, length == self._max_tokens
        for i in np.flatnonzero(((ends | full) & np.isfinite(totals))[: self._width]):
            last = [] if ends[i] else [int(tokens[i])]
            self._ended.append((totals[i] / length, self._beams[parents[i]] + last))
        kept = np.flatnonzero(~ends)[: self._width]
        self._beams = [[*self._beams[parents[i]], int(tokens[i])] for i in kept]
        self._scores, leading = totals[kept], totals[kept[0]] / length
        self.done = full or sum(score >= leading for score, _ in self._ended) >= self._width
        return parents[kept], tokens[kept]
