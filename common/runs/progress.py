"""Shows how training goes: a bar on a terminal, and plain lines elsewhere."""

import collections
import datetime
import sys
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from longloom.common.base.logs import log

_SECONDS_BETWEEN_LINES = 10
_STEPS_AVERAGED = 20


class ProgressDisplay:
    def __init__(self) -> None:
        self._recent: collections.deque[tuple[float, int, float]] = collections.deque(
            maxlen=_STEPS_AVERAGED
        )
        self._began: tuple[float, float] | None = None
        self._last_line = -float("inf")
        self._bar = None
        if sys.stderr.isatty():
            columns = BarColumn(bar_width=16), TextColumn("{task.description}")
            self._bar = Progress(*columns, console=Console(stderr=True), redirect_stdout=False)
            self._task = self._bar.add_task("starting", total=1)
            self._bar.start()

    def update(
        self, step: int, loss: float, tokens: int, seconds: float, clock: float, progress: float
    ) -> None:
        """Shows a step that took `seconds`, and ended at this training time and progress."""
        self._recent.append((loss, tokens, seconds))
        losses, all_tokens, all_seconds = map(sum, zip(*self._recent, strict=True))
        self._began = self._began or (clock, progress)
        # The pace since the first step has the evaluations in it. Under --minutes it is exact.
        spent, advance = clock - self._began[0], progress - self._began[1]
        left: object = "?"
        if advance > 0 or progress >= 1:
            left = datetime.timedelta(seconds=round(max(0, 1 - progress) * spent / (advance or 1)))
        line = (
            f"{min(progress, 1):4.0%}  step {step}  loss {losses / len(self._recent):.3f}  "
            f"{all_tokens / all_seconds:,.0f} tokens/s  {left} left"
        )
        if self._bar:
            self._bar.update(self._task, completed=progress, description=line)
        elif progress >= 1 or time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            log.info(line)
            self._last_line = time.monotonic()

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
