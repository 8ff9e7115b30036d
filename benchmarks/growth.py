"""Shows what ten times the length, the corpus or the generated text does to time and memory.

./bazel run //benchmarks:growth
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from longloom.benchmarks.side_by_side import Contestant, timed, trainer
from longloom.common.base.errors import require_choice
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.language import generation
from longloom.common.language.sampling import Sampling
from longloom.htrans.load import load as load_htrans
from longloom.reformer.load import load as load_reformer

FLAGS = [
    Flag("only", list, "length, corpus, generation or longest. May be repeated. Default: all.", []),
    Flag("decode", list, "Only time decoding, given a family, a run folder and a length.", []),
]
_LOADERS = {"reformer": load_reformer, "htrans": load_htrans}
_BRIEF = "--gin_param=training.eval_tokens=1024", "--gin_param=training.evaluations=1"
_ONE_ROW = "--batch_size=1", *_BRIEF
_SAMPLES = 2

Measured = list[tuple[Contestant, int]]
"""Each with the tokens in one of its steps."""


def length(_: Path) -> list[Measured]:
    def row(family: str, tokens: int, *flags: str) -> tuple[Contestant, int]:
        name, steps = f"{family}, rows of {tokens:,}", max(2, 32_768 // tokens)
        return trainer(
            name, family, [*flags, *_ONE_ROW, f"--sequence_length={tokens}"], steps
        ), tokens

    return [
        [row("reformer", tokens, "--preset=book") for tokens in (4096, 40_960)],
        [row("htrans", tokens, "--preset=xl") for tokens in (4096, 40_960)],
    ]


def corpus(folder: Path) -> list[Measured]:
    def of_size(tokens: int) -> tuple[Contestant, int]:
        path = folder / f"{tokens}.npy"
        np.save(path, np.random.default_rng(0).integers(2, 258, tokens, np.uint16))
        flags = [f"--train={path}", *_BRIEF]
        return trainer(f"htrans, a corpus of {tokens:,}", "htrans", flags, 30), 4096

    return [[of_size(10**7), of_size(10**8)]]


def generated(folder: Path) -> list[Measured]:
    def of_length(family: str, tokens: int) -> tuple[Contestant, int]:
        flags = (f"--decode={x}" for x in (family, folder / family / "run", tokens))
        command = [sys.executable, "-P", "-m", __spec__.name, *flags]
        return timed(f"{family}, generating {tokens:,}", command, _SAMPLES), tokens

    for family in _LOADERS:
        command = trainer(family, family, _BRIEF, 1).command(folder / family)
        subprocess.run(command, capture_output=True, check=True)
    return [[of_length(family, tokens) for tokens in (512, 5120)] for family in _LOADERS]


def longest(_: Path) -> list[Measured]:
    sizes = "--gin_param=model.max_length=524288", "--gin_param=model.axial_shape=(512, 1024)"
    flags = ["--preset=book", "--sequence_length=524288", *sizes, *_ONE_ROW]
    return [[(trainer("reformer, a row of 524,288", "reformer", flags, 1), 524_288)]]


def time_decoding(family: str, workdir: str, tokens: int) -> list[float]:
    model, sampling = _LOADERS[family](workdir), Sampling(min_tokens=tokens)
    times = []

    def prompts() -> Iterator[str]:
        for _ in range(_SAMPLES + 1):
            yield "The "
            times.append(time.perf_counter())

    generation.generate(model, prompts(), max_tokens=tokens, sampling=sampling, batch_size=1)
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def main(flags: Flags) -> None:
    if flags.decode:
        family, workdir, tokens = flags.decode
        print(json.dumps(time_decoding(family, workdir, int(tokens))))
        return
    checks: dict[str, Callable[[Path], list[Measured]]] = {
        "length": length,
        "corpus": corpus,
        "generation": generated,
        "longest": longest,
    }
    names = flags.only or list(checks)
    for name in names:
        require_choice("--only", name, checks)
    print(f"{'':36}{'µs/token':>10}{'growth':>8}{'peak GiB':>10}")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LONGLOOM_CACHE"] = folder
        for group in (group for name in names for group in checks[name](Path(folder))):
            costs = []
            for contestant, tokens in group:
                contestant.run()
                costs.append(1e6 * statistics.median(contestant.seconds) / tokens)
                metrics = f"{costs[-1]:10.0f}{costs[-1] / costs[0]:8.2f}"
                print(
                    f"{contestant.name:36}{metrics}{contestant.peak_bytes / 2**30:10.2f}",
                    flush=True,
                )


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
