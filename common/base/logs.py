"""Notices and progress. They go to standard error, so that results can be piped."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator

from longloom.common.base.terminal import STDERR, shown

log = logging.getLogger("longloom")
_SECONDS_BETWEEN_NOTICES = 10
_PREFIXES = {logging.WARNING: "Warning: ", logging.ERROR: "Error: "}


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = _PREFIXES.get(record.levelno, "")
        # Looked up each time, because a progress bar redirects standard error while it is shown.
        print(shown(prefix + record.getMessage(), STDERR), file=sys.stderr, flush=True)


class ThrottledLog:
    """Shows the progress of long work, and stays silent about short work."""

    def __init__(self) -> None:
        self._told = time.monotonic()

    def tell(self, message: str) -> None:
        if time.monotonic() - self._told >= _SECONDS_BETWEEN_NOTICES:
            log.info(message)
            self._told = time.monotonic()


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Drops the notices of work that is going to be done again."""
    before, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = before


def show_logs() -> None:
    log.handlers, log.propagate = [_Handler()], False
    log.setLevel(logging.INFO)
