"""Keeps a second trainer out of a run folder where `flock` cannot: in a bucket, or across hosts.

The holder rewrites a small file every few seconds. A newcomer watches it, and takes it over only
if it stays the same for much longer, so no two clocks are compared.
"""

import contextlib
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from longloom.common.base.buckets import BucketPath
from longloom.common.base.errors import require
from longloom.common.base.files import write_atomically
from longloom.common.base.logs import log

RENEWAL_SECONDS = 10.0
_RENEWALS_MISSED = 4


class Lease:
    def __init__(self, folder: Path):
        self._folder, self._file = folder, folder / ".lease"
        self._own = {"host": socket.gethostname(), "pid": os.getpid(), "id": uuid.uuid4().hex}
        self._released, self._is_lost = threading.Event(), False

    @contextlib.contextmanager
    def held(self, has_flock: bool) -> Iterator[None]:
        """With `has_flock`, it is known that no other trainer on this host has the folder."""
        self._wait_out(has_flock)
        self._write(0)
        if isinstance(self._file, BucketPath):  # Of two that came at once, the later write stays.
            time.sleep(RENEWAL_SECONDS / 10)
        require(self._is_ours(), self._refusal())
        renewing = threading.Thread(target=self._renew, daemon=True)
        renewing.start()
        try:
            yield
        finally:
            self._released.set()
            renewing.join()
            with contextlib.suppress(OSError):
                if self._is_ours():
                    self._file.unlink()

    def check(self) -> None:
        """A trainer that was frozen or cut off for long may have lost the folder meanwhile."""
        require(
            not self._is_lost and self._read().get("id") in (self._own["id"], None),
            f"Another trainer has taken over {self._folder}, so this one stops without saving.",
        )

    def _wait_out(self, has_flock: bool) -> None:
        holder = self._read()
        if not holder:
            return
        if holder.get("host") == self._own["host"] and (has_flock or not _lives(holder.get("pid"))):
            return
        patience = _RENEWALS_MISSED * RENEWAL_SECONDS
        log.info(
            f"Waiting up to {patience:.0f} s to see if {holder.get('host')} still trains here."
        )
        end = time.monotonic() + patience
        while time.monotonic() < end and (now := self._read()):
            require(now == holder, self._refusal())
            time.sleep(RENEWAL_SECONDS / 10)

    def _renew(self) -> None:
        count = 0
        while not self._released.wait(RENEWAL_SECONDS) and not self._is_lost:
            with contextlib.suppress(OSError):  # The next try may do better.
                self._is_lost = self._read().get("id") not in (self._own["id"], None)
                count += 1
                if not self._is_lost:
                    self._write(count)

    def _is_ours(self) -> bool:
        return self._read().get("id") == self._own["id"]

    def _write(self, renewals: int) -> None:
        write_atomically(self._file, json.dumps({**self._own, "renewals": renewals}).encode())

    def _read(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._file.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return {}

    def _refusal(self) -> str:
        return f"Another trainer is using {self._folder}."


def _lives(pid: Any) -> bool:
    try:
        os.kill(int(pid), 0)  # It sends nothing.
    except (ProcessLookupError, TypeError, ValueError):
        return False
    except PermissionError:
        pass
    return True
