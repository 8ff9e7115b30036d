"""Notices and progress. They go to standard error, so that results can be piped."""

import logging
import sys

log = logging.getLogger("longloom")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        # Looked up each time, because a progress bar redirects standard error while it is shown.
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def show_logs() -> None:
    log.handlers, log.propagate = [_Handler()], False
    log.setLevel(logging.INFO)
