"""Runs contestants in turn, each in a process of its own, and compares their speed and memory."""

import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from longloom.common.base.errors import UserError, require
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
        log.info(f"{self.name}: {statistics.median(seconds):.2f} s a step, {peak / 2**30:.2f} GiB")


def trainer(name: str, family: str, flags: Sequence[str], steps: int) -> Contestant:
    """Our side: the real trainer, timed by its own metrics. The first step is a warm-up."""

    def command(folder: Path) -> list[str | Path]:
        program = [sys.executable, "-P", "-m", f"longloom.{family}.train"]
        budget = [f"--steps={steps + 1}", f"--eval_every={steps + 1}"]
        return [*program, *books(), *flags, *budget, f"--workdir={folder / 'run'}"]

    return Contestant(name, command, lambda folder, _: step_seconds(folder / "run")[1:])


def timed(name: str, command: Sequence[str | Path], steps: int) -> Contestant:
    """A program that prints its steps' seconds as JSON, of which the last `steps` count."""

    def read_seconds(_: Path, output: str) -> list[float]:
        return json.loads(output.splitlines()[-1])[-steps:]

    return Contestant(name, lambda _: command, read_seconds)


def peer(name: str, command: Sequence[str | Path], steps: int) -> Contestant:
    return dataclasses.replace(timed(name, command, steps), is_peer=True)


def test_data() -> Path:
    data = os.environ.get("LONGLOOM_TEST_DATA", "")
    require(data, "Set LONGLOOM_TEST_DATA to the data folder. See docs/development.md.")
    return Path(data)


def books() -> list[str]:
    data = os.environ.get("LONGLOOM_TEST_DATA")
    return [f"--train={data}/books/train"] if data else []


def step_seconds(run: Path) -> list[float]:
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [row["tokens"] / row["tokens_per_second"] for row in rows if row["split"] == "train"]


def compare(
    contestants: Sequence[Contestant],
    work: float,
    rounds: int,
    extras: Sequence[Contestant] = (),
    unit: str = "tokens",
) -> str:
    """Returns a table of median rates, their spread, and ratios to the fastest peer.

    The contestants run once in each round, and the extras once afterwards.
    """
    for contestant in [*contestants] * rounds + [*extras]:
        contestant.run()
    best_peer = min(statistics.median(c.seconds) for c in contestants if c.is_peer)
    lines = [f"{'':34}{unit + '/s':>9}{'slowest':>9}{'fastest':>9}{'ratio':>7}{'peak GiB':>10}"]
    for c in [*contestants, *extras]:
        median = statistics.median(c.seconds)
        places = 0 if work / median > 100 else 2
        rates = "".join(
            f"{work / s:9,.{places}f}" for s in (median, max(c.seconds), min(c.seconds))
        )
        lines.append(f"{c.name:34}{rates}{best_peer / median:7.2f}{c.peak_bytes / 2**30:10.2f}")
    return "\n".join(lines)
