"""Times GPT-2 124M's greedy decoding against llama.cpp and Transformers, in float32 and in 8 bits.

./bazel run //benchmarks:decoding
"""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax

from longloom.benchmarks.gpt2_qa import GPT2
from longloom.benchmarks.side_by_side import (
    FIRST_OUTPUT,
    Comparison,
    Contestant,
    Plan,
    compare,
    peer,
    peer_script,
    timed,
)
from longloom.common.base.files import cached_folder
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.language import generation
from longloom.common.language.sampling import Sampling
from longloom.common.language.weights import quantized
from longloom.gpt2_qa.load import load

FLAGS = [
    Flag("rounds", int, "Processes for each contestant, in turn.", 2),
    Flag("alone", str, "Only time this run folder, and print each answer's seconds."),
    Flag("int8", bool, "With --alone: quantize the weights.", False),
    Flag("draft_tokens", int, "With --alone: check drafts of this length.", 0),
    Flag("profile", bool, "With --alone: trace one more answer, into ./profile.", False),
]
_PROMPT, _TOKENS, _ANSWERS = "The loom stood by the window, and", 64, 4
_PYTHON = sys.executable, "-P", "-m"


def time_alone(flags: Flags) -> list[float]:
    """Takes prompts one after the other, as `generate` does from its standard input."""
    sampling = Sampling(temperature=0, min_tokens=_TOKENS, draft_tokens=flags.draft_tokens)
    model = quantized(load(flags.alone)) if flags.int8 else load(flags.alone)
    times, pieces = [], itertools.count()

    def prompts() -> Iterator[str]:
        for _ in range(_ANSWERS + 1):
            yield _PROMPT
            times.append(time.perf_counter())
        if flags.profile:
            with jax.profiler.trace("profile"):
                yield _PROMPT

    def report(piece: generation.Piece) -> None:
        if next(pieces) == 0:
            print(FIRST_OUTPUT, flush=True)

    generation.generate(
        model, prompts(), max_tokens=_TOKENS, sampling=sampling, batch_size=1, on_piece=report
    )
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def ours(name: str, run: Path, *flags: str) -> Contestant:
    command = [*_PYTHON, "longloom.benchmarks.decoding", f"--alone={run}", *flags]
    contestant = timed(name, command, _ANSWERS)
    contestant.takes_profile = True
    return contestant


def theirs(name: str, script: str, model: str | Path) -> Contestant:
    return peer(
        name, peer_script(script, model, _PROMPT, str(_TOKENS), str(_ANSWERS + 1)), _ANSWERS
    )


def measure(plan: Plan, int8: bool = False) -> Comparison:
    run = cached_folder("benchmarks", GPT2, lambda folder: _convert(folder, f"--source={GPT2}"))
    with tempfile.TemporaryDirectory() as folder:
        gguf, flags = Path(folder, "gpt2.gguf"), ["--int8"] * int8
        _convert(run, f"--export={gguf}", *["--quantize=q8_0"] * int8)
        contestants = [
            ours("Longloom", run, *flags),
            theirs("llama.cpp", "decoding_llama_cpp.py", gguf),
        ]
        if not int8:
            contestants.append(theirs("Transformers", "decoding_transformers.py", GPT2))
        drafting = ours("Longloom, with drafts", run, *flags, "--draft_tokens=7")
        return compare(contestants, _TOKENS, plan, [drafting])


def _convert(run: Path, *flags: str) -> None:
    subprocess.run([*_PYTHON, "longloom.gpt2_qa.convert", f"--workdir={run}", *flags], check=True)


def main(flags: Flags) -> None:
    if flags.alone:
        print(json.dumps(time_alone(flags)))
    else:
        print(measure(Plan(flags.rounds)), end="\n\n", flush=True)
        print(measure(Plan(flags.rounds), int8=True))


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
