"""A run's curves and texts, in TensorBoard's files."""

import os
import textwrap
import time
from pathlib import Path
from typing import Any

from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog


class Board:
    def __init__(self, folder: Path, step: int):
        """Forgets the steps after `step`."""
        folder.mkdir(exist_ok=True)
        # An absolute path, because tensorboardX reads a prefix such as `gs:` as a service.
        self._writer = EventsWriter(str(folder.resolve() / "events"), f".{os.getpid()}")
        self.flush, self.close = self._writer.flush, self._writer.close
        self._record(step + 1, session_log=SessionLog(status=SessionLog.START))

    def add_scalar(self, step: int, name: str, value: Any) -> None:
        self._record(step, summary=summary.scalar(name, value))

    def add_text(self, step: int, name: str, text: str) -> None:
        indented = textwrap.indent(text, "    ")  # Or it would be read as Markdown.
        self._record(step, summary=summary.text(name, indented))

    def _record(self, step: int, **content: Any) -> None:
        self._writer.write_event(Event(wall_time=time.time(), step=step, **content))
