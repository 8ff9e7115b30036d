"""A part of some work: a process's rows of each batch, or a job's part of a corpus."""

import re
from typing import NamedTuple, Self

from longloom.common.base.errors import UserError


class Shard(NamedTuple):
    """The parts from `start` up to `stop`, of so many equal `parts`."""

    start: int = 0
    stop: int = 1
    parts: int = 1

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"(\d{1,5})/(\d{1,5})", text)
        if not found or int(found[1]) >= int(found[2]):
            raise UserError(f"--shard {text} must be I/N, with I from 0 to N - 1.")
        return cls(int(found[1]), int(found[1]) + 1, int(found[2]))

    def of(self, count: int) -> slice:
        return slice(count * self.start // self.parts, count * self.stop // self.parts)


WHOLE = Shard()
