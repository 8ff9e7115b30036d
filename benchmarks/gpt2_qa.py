"""Times GPT-2 124M against Transformers: fine-tuning on E2E, and greedy decoding.

LONGLOOM_TEST_DATA=DIR ./bazel run //benchmarks:gpt2_qa
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax

from longloom.benchmarks.side_by_side import (
    Comparison,
    Contestant,
    compare,
    peer,
    test_data,
    timed,
    trainer,
)
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.language import generation
from longloom.common.language.sampling import Sampling
from longloom.gpt2_qa.load import load

FLAGS = [
    Flag("steps", int, "Timed training steps in each process.", 4),
    Flag("rounds", int, "Processes for each contestant, in turn.", 2),
    Flag("decode", str, "Only time decoding with this run folder, and print the seconds."),
    Flag("profile", bool, "With --decode: trace one more answer, into ./profile.", False),
]
_MODEL, _PAIRS = "openai-community/gpt2", 8
_PROMPT, _TOKENS, _ANSWERS = "The loom stood by the window, and", 64, 3


def time_decoding(workdir: str, profile: bool) -> list[float]:
    """Takes prompts one after the other, as `generate` does from its standard input."""
    sampling, times = Sampling(temperature=0, min_tokens=_TOKENS), []

    def prompts() -> Iterator[str]:
        for _ in range(_ANSWERS + 1):
            yield _PROMPT
            times.append(time.perf_counter())
        if profile:
            with jax.profiler.trace("profile"):
                yield _PROMPT

    generation.generate(
        load(workdir), prompts(), max_tokens=_TOKENS, sampling=sampling, batch_size=1
    )
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def transformers(steps: int, **workload: object) -> Contestant:
    script = Path(__file__).parent / "peers" / "gpt2_transformers.py"
    arguments = [json.dumps({"model": _MODEL, **workload}), str(steps + 1)]
    return peer("Transformers", [os.environ["LONGLOOM_PEER_PYTHON"], script, *arguments], steps)


def measure_training(rounds: int, steps: int = 4) -> Comparison:
    data = str(test_data() / "qa" / "e2e" / "trainset_fifth.csv")
    ours = [f"--base_model={_MODEL}", f"--train={data}", f"--batch_size={_PAIRS}"]
    contestants = [
        trainer("Longloom", "gpt2_qa", [*ours, "--gin_param=training.eval_tokens=512"], steps),
        transformers(steps, data=data, pairs=_PAIRS),
    ]
    return compare(contestants, _PAIRS, rounds, unit="pairs")


def measure_decoding(rounds: int) -> Comparison:
    python = sys.executable, "-P", "-m"
    with tempfile.TemporaryDirectory() as folder:
        importing = "longloom.gpt2_qa.convert", f"--source={_MODEL}", f"--workdir={folder}"
        subprocess.run([*python, *importing], check=True)
        contestants = [
            timed(
                "Longloom", [*python, "longloom.benchmarks.gpt2_qa", f"--decode={folder}"], _ANSWERS
            ),
            transformers(_ANSWERS, prompt=_PROMPT, tokens=_TOKENS),
        ]
        contestants[0].takes_profile = True
        return compare(contestants, _TOKENS, rounds)


def main(flags: Flags) -> None:
    if flags.decode:
        print(json.dumps(time_decoding(flags.decode, flags.profile)))
    else:
        print(measure_training(flags.rounds, flags.steps), end="\n\n", flush=True)
        print(measure_decoding(flags.rounds))


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
