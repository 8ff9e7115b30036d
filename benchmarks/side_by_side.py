"""Runs contestants in turn, each in a process of its own, and compares their speed and memory."""

import contextlib
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from longloom.benchmarks.profile import shares
from longloom.common.base.errors import UserError, require
from longloom.common.base.logs import log

FIRST_OUTPUT = "First output."
"""A contestant that is no trainer of ours may print this as its first line."""
_CLOSE = 1.1
"""A peer that takes at most this times the fastest one's time may prove faster in another round."""
_PEAK_MEMORY = sys.executable, "-P", Path(__file__).with_name("peak_memory.py")


class Plan(NamedTuple):
    """How many processes each contestant gets, and whether ours gets one more to be profiled."""

    rounds: int
    profile: bool = True


@dataclasses.dataclass
class Contestant:
    """`command` gets a new, empty folder. `read_seconds` gets that folder and the output."""

    name: str
    command: Callable[[Path], Sequence[str | Path]]
    read_seconds: Callable[[Path, str], list[float]]
    is_peer: bool = False
    takes_profile: bool = False
    seconds: list[float] = dataclasses.field(default_factory=list)
    rounds: int = 0
    peak_bytes: int = 0
    first_steps: list[float] = dataclasses.field(default_factory=list)
    """For each process, the seconds until its first step was done, or its first output made."""
    flops: list[float] = dataclasses.field(default_factory=list)
    time_shares: dict[str, float] = dataclasses.field(default_factory=dict)

    def profile(self) -> None:
        """Runs once more, on one core. On several, an operation's time includes its waiting."""
        if not self.takes_profile:
            return
        with tempfile.TemporaryDirectory() as name, on_one_core():
            command = [*self.command(Path(name)), "--profile"]
            subprocess.run(command, cwd=name, capture_output=True, check=True)
            self.time_shares = shares(Path(name))

    def run(self) -> None:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            command = [*_PEAK_MEMORY, folder / "peak", *self.command(folder)]
            with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
                process = subprocess.Popen(command, stdout=out, stderr=err)
            metrics, start = folder / "run" / "metrics.jsonl", time.monotonic()
            while not _has_begun(folder) and process.poll() is None:
                time.sleep(0.05)
            self.first_steps += [time.monotonic() - start] * _has_begun(folder)
            if process.wait():
                raise UserError(f"{self.name} failed:\n{(folder / 'err').read_text()[-3000:]}")
            seconds = self.read_seconds(folder, (folder / "out").read_text())
            if metrics.exists():
                self.flops += [row["model_flops_per_second"] for row in _steps(metrics.parent)[1:]]
            peak = int((folder / "peak").read_text())
        self.seconds, self.peak_bytes = self.seconds + seconds, max(self.peak_bytes, peak)
        self.rounds += 1
        log.info(f"{self.name}: {statistics.median(seconds):.2f} s a step, {peak / 2**30:.2f} GiB")


@contextlib.contextmanager
def on_one_core() -> Iterator[None]:
    """Holds for the processes that are started meanwhile."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def _has_begun(folder: Path) -> bool:
    has_metrics = (folder / "run" / "metrics.jsonl").exists()
    return has_metrics or (folder / "out").read_text().startswith(FIRST_OUTPUT)


def trainer(name: str, family: str, flags: Sequence[str], steps: int) -> Contestant:
    """Our side: the real trainer, timed by its own metrics. The first step is a warm-up."""
    require(steps > 0, "--steps must be at least 1.")

    def command(folder: Path) -> list[str | Path]:
        program = [sys.executable, "-P", "-m", f"longloom.{family}.train"]
        budget = [f"--steps={steps + 1}", f"--eval_every={steps + 1}"]
        return [*program, *books(), *flags, *budget, f"--workdir={folder / 'run'}"]

    return Contestant(
        name, command, lambda folder, _: step_seconds(folder / "run")[1:], takes_profile=True
    )


def timed(name: str, command: Sequence[str | Path], steps: int) -> Contestant:
    """A program that prints its steps' seconds as JSON, of which the last `steps` count."""

    def read_seconds(_: Path, output: str) -> list[float]:
        return json.loads(output.splitlines()[-1])[-steps:]

    return Contestant(name, lambda _: command, read_seconds)


def peer(name: str, command: Sequence[str | Path], steps: int) -> Contestant:
    return dataclasses.replace(timed(name, command, steps), is_peer=True)


def peer_script(name: str, *arguments: str | Path) -> list[str | Path]:
    """Returns the command that runs a file of peers/ in the peers' environment."""
    return [os.environ["LONGLOOM_PEER_PYTHON"], Path(__file__).parent / "peers" / name, *arguments]


def test_data() -> Path:
    data = os.environ.get("LONGLOOM_TEST_DATA", "")
    require(data, "Set LONGLOOM_TEST_DATA to the data folder. See docs/development.md.")
    return Path(data)


def books() -> list[str]:
    data = os.environ.get("LONGLOOM_TEST_DATA")
    return [f"--train={data}/books/train"] if data else []


def step_seconds(run: Path) -> list[float]:
    return [row["tokens"] / row["tokens_per_second"] for row in _steps(run)]


def _steps(run: Path) -> list[dict[str, Any]]:
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [row for row in rows if row["split"] == "train"]


@dataclasses.dataclass
class Comparison:
    """Ratios are to the fastest peer. Our first contestant stands for us."""

    contestants: Sequence[Contestant]
    work: float
    unit: str

    @property
    def ours(self) -> Contestant:
        return next(c for c in self.contestants if not c.is_peer)

    def row(self, peak_flops: float) -> dict[str, Any]:
        ours, peer = self.ours, _fastest_peer(self.contestants)
        return {
            "unit": self.unit,
            "rate": self.work / _median(ours),
            "slowest": self.work / max(ours.seconds),
            "fastest": self.work / min(ours.seconds),
            "peer": peer.name,
            "peer_rate": self.work / _median(peer),
            "ratio": _median(peer) / _median(ours),
            "peak_gib": ours.peak_bytes / 2**30,
            "peer_peak_gib": peer.peak_bytes / 2**30,
            "share_of_peak": statistics.median(ours.flops) / peak_flops if ours.flops else None,
            "cold_seconds": ours.first_steps[0] if ours.first_steps else None,
            "warm_seconds": ours.first_steps[-1] if ours.first_steps[1:] else None,
            "peer_warm_seconds": peer.first_steps[-1] if peer.first_steps[1:] else None,
            "time_shares": ours.time_shares,
        }

    def __str__(self) -> str:
        titles = f"{self.unit + '/s':>9}{'slowest':>9}{'fastest':>9}{'ratio':>7}{'peak GiB':>10}"
        lines = [f"{'':36}{titles}"]
        for c in self.contestants:
            places = 0 if self.work / _median(c) > 100 else 2
            seconds = _median(c), max(c.seconds), min(c.seconds)
            ratio = _median(_fastest_peer(self.contestants)) / _median(c)
            rates = "".join(f"{self.work / s:9,.{places}f}" for s in seconds)
            lines.append(f"{c.name:36}{rates}{ratio:7.2f}{c.peak_bytes / 2**30:10.2f}")
        for c in (c for c in self.contestants if c.time_shares):
            lines.append(", ".join(f"{kind} {share:.0%}" for kind, share in c.time_shares.items()))
        return "\n".join(lines)


def _fastest_peer(contestants: Sequence[Contestant]) -> Contestant:
    """Of those that ran in every round, since the machine's speed drifts between rounds."""
    return min((c for c in contestants if c.is_peer), key=lambda c: (-c.rounds, _median(c)))


def _median(contestant: Contestant) -> float:
    return statistics.median(contestant.seconds)


def compare(
    contestants: Sequence[Contestant],
    work: float,
    plan: Plan,
    extras: Sequence[Contestant] = (),
    unit: str = "tokens",
) -> Comparison:
    """All run in the first round. Later ones leave out the peers that were clearly slower."""
    require(plan.rounds > 0, "--rounds must be at least 1.")
    for contestant in [*contestants, *extras]:
        contestant.run()
    limit = _CLOSE * _median(_fastest_peer(contestants))
    finalists = [c for c in contestants if not c.is_peer or _median(c) <= limit]
    for contestant in finalists * (plan.rounds - 1):
        contestant.run()
    comparison = Comparison([*contestants, *extras], work, unit)
    if plan.profile:
        comparison.ours.profile()
    return comparison
