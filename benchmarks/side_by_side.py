"""Runs contestants in turn, each in a process of its own, and compares their speed and memory."""

import dataclasses
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from longloom.common.base.errors import UserError
from longloom.common.base.logs import log


@dataclasses.dataclass
class Contestant:
    """`command` gets a new, empty folder. `read_seconds` gets that folder and the output."""

    name: str
    command: Callable[[Path], Sequence[str | Path]]
    read_seconds: Callable[[Path, str], list[float]]
    is_peer: bool = False
    seconds: list[float] = dataclasses.field(default_factory=list)
    peak_bytes: int = 0

    def run(self) -> None:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
                process = subprocess.Popen(self.command(folder), stdout=out, stderr=err)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode:
                raise UserError(f"{self.name} failed:\n{(folder / 'err').read_text()[-3000:]}")
            seconds = self.read_seconds(folder, (folder / "out").read_text())
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        self.seconds, self.peak_bytes = self.seconds + seconds, max(self.peak_bytes, peak)
        log.info(f"{self.name}: {', '.join(f'{s:.2f}' for s in seconds)} s, {peak / 2**30:.2f} GiB")


def compare(contestants: Sequence[Contestant], tokens: int, rounds: int) -> str:
    """Returns a table of median rates, their spread, and ratios to the fastest peer."""
    for _ in range(rounds):
        for contestant in contestants:
            contestant.run()
    best_peer = min(statistics.median(c.seconds) for c in contestants if c.is_peer)
    lines = [f"{'':34}{'tokens/s':>9}{'slowest':>9}{'fastest':>9}{'ratio':>7}{'peak GiB':>10}"]
    for c in contestants:
        median = statistics.median(c.seconds)
        rates = "".join(f"{tokens / s:9,.0f}" for s in (median, max(c.seconds), min(c.seconds)))
        lines.append(f"{c.name:34}{rates}{best_peer / median:7.2f}{c.peak_bytes / 2**30:10.2f}")
    return "\n".join(lines)
