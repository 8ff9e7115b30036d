"""The lines from which a vocabulary is learned: a seeded, uniform sample, to bound memory."""

import itertools
import random
from collections.abc import Iterable, Iterator

from longloom.common.base.errors import require
from longloom.common.base.logs import log

_LINE_CHARACTERS = 1000


def sample_lines(texts: Iterable[bytes], most: int) -> list[str]:
    lines = _lines(texts)
    kept, draws, seen = list(itertools.islice(lines, most)), random.Random(0), 0
    require(kept, "The input is empty: it holds no text to learn from.")
    for seen, line in enumerate(lines, start=most + 1):
        slot = draws.randrange(seen)
        if slot < most:
            kept[slot] = line
    if seen:
        log.info(f"Learning from a sample of {most:,} of the {seen:,} lines.")
    return kept


def _lines(texts: Iterable[bytes]) -> Iterator[str]:
    """SentencePiece skips long lines, so those are handed over in parts."""
    for text in texts:
        for line in text.decode(errors="replace").split("\n"):
            for start in range(0, len(line), _LINE_CHARACTERS):
                yield line[start : start + _LINE_CHARACTERS]
