"""Times fine-tuning on E2E against Transformers: all of GPT-2 124M, and LoRA on SmolLM2-135M.

LONGLOOM_TEST_DATA=DIR ./bazel run //benchmarks:gpt2_qa
"""

import json
import subprocess
import sys

from longloom.benchmarks.side_by_side import (
    Comparison,
    Plan,
    compare,
    peer,
    peer_script,
    test_data,
    trainer,
)
from longloom.common.base.errors import require
from longloom.common.base.flags import Flag, Flags, run_tool

FLAGS = [
    Flag("steps", int, "Timed steps in each process.", 4),
    Flag("rounds", int, "Processes for each contestant, in turn.", 2),
    Flag("decode", str, "Only time decoding with this run folder, and print the seconds."),
    Flag("profile", bool, "With --decode: trace one more answer, into ./profile.", False),
]
GPT2, _SMOLLM2 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
_PAIRS, _RANK = 8, 8


def _measure(model: str, rank: int, dtype: str, plan: Plan, steps: int) -> Comparison:
    data = str(test_data() / "qa" / "e2e" / "trainset_fifth.csv")
    ours = [f"--base_model={model}", f"--train={data}", f"--batch_size={_PAIRS}"]
    ours += [f"--lora_rank={rank}", f"--dtype={dtype}", "--gin_param=training.eval_tokens=128"]
    workload = {"model": model, "data": data, "pairs": _PAIRS, "rank": rank, "dtype": dtype}
    contestants = [trainer("Longloom", "gpt2_qa", ours, steps)]
    for name, compiled in {"Transformers": False, "Transformers, compiled": True}.items():
        arguments = json.dumps(workload | {"compiled": compiled}), str(steps + 1)
        contestants.append(peer(name, peer_script("pairs_transformers.py", *arguments), steps))
    return compare(contestants, _PAIRS, plan, unit="pairs")


def measure_pairs(plan: Plan, steps: int = 4, dtype: str = "float32") -> Comparison:
    return _measure(GPT2, 0, dtype, plan, steps)


def measure_lora(plan: Plan, steps: int = 4) -> Comparison:
    return _measure(_SMOLLM2, _RANK, "float32", plan, steps)


def _decoding_seconds(run: str, profile: bool) -> str:
    command = [sys.executable, "-P", "-m", "longloom.benchmarks.decoding", f"--alone={run}"]
    done = subprocess.run(command + ["--profile"] * profile, stdout=subprocess.PIPE, text=True)
    require(done.returncode == 0, f"--decode {run} could not be timed.")
    return done.stdout.splitlines()[-1]


def main(flags: Flags) -> None:
    if flags.decode:
        print(_decoding_seconds(flags.decode, flags.profile))
        return
    print(measure_pairs(Plan(flags.rounds), flags.steps), end="\n\n", flush=True)
    print(measure_lora(Plan(flags.rounds), flags.steps))


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
