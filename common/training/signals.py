"""Turns SIGINT and SIGTERM into a request that the training loop can honour between steps."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_NOTICE = b"\nStopping after this step, to save. Ctrl-C again quits without saving.\n"
# `timeout` and job schedulers signal a process and then its group, which is still one request.
_ECHO_SECONDS = 1.0


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields a list, which receives the number of the first signal."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    first = 0.0

    def handle(number: int, _: object) -> None:
        nonlocal first
        if not received:
            received.append(number)
            first = time.monotonic()
            with contextlib.suppress(OSError):
                os.write(2, _NOTICE)  # `print` may be in the middle of a call.
        elif number == signal.SIGINT and time.monotonic() - first > _ECHO_SECONDS:
            raise KeyboardInterrupt

    previous = {number: signal.signal(number, handle) for number in _SIGNALS}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
