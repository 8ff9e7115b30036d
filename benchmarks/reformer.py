"""Times a training step of the `book` preset against Transformers and Trax.

    ./bazel run //benchmarks:reformer

Our side is the real trainer, from reading text to saving. docs/performance.md has the method.
"""

import json
import sys
from pathlib import Path

from longloom.benchmarks.side_by_side import (
    Comparison,
    Contestant,
    Plan,
    compare,
    peer,
    peer_script,
    trainer,
)
from longloom.common.base.errors import require
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.reformer.presets import preset

FLAGS = [
    Flag("sequence_length", int, "Tokens in the row: a multiple of 2,048.", 65_536),
    Flag("steps", int, "Timed steps in each process.", 2),
    Flag("rounds", int, "Processes for each contestant, in turn.", 2),
]
_PEERS = Path(__file__).parent / "peers"


def ours(mode: str, length: int, steps: int) -> Contestant:
    flags = ["--preset=book", f"--sequence_length={length}", f"--gin_param=model.lsh_mode='{mode}'"]
    return trainer(f"Longloom, {mode} LSH", "reformer", flags, steps)


def workload(length: int) -> str:
    model = preset("book").model
    columns = model.axial_shape[1]
    shape = {
        "vocab_size": model.vocab_size,
        "attention": model.kinds,
        "width": model.width,
        "ff_width": model.ff_width,
        "heads": model.heads,
        "head_size": model.key_size,
        "length": length,
        "axial_shape": [length // columns, columns],
        "axial_widths": model.axial_widths,
        "chunk": model.lsh_chunk,
        "buckets": model.lsh_buckets,
        "rounds": model.lsh_rounds,
    }
    return json.dumps(shape)


def measure(plan: Plan, steps: int = 2, length: int = 65_536) -> Comparison:
    require(length > 0 and length % 2048 == 0, "--sequence_length must be a multiple of 2,048.")
    shape = workload(length)
    transformers = peer_script("reformer_transformers.py", shape, str(steps + 1))
    trax: list[str | Path] = [sys.executable, _PEERS / "reformer_trax.py", shape]
    contestants = [
        ours("trax", length, steps),
        peer("Transformers", [*transformers, "eager"], steps),
        peer("Transformers, chunked feed-forward", [*transformers, "chunked"], steps),
        peer("Transformers, compiled", [*transformers, "compiled"], steps),
        peer("Trax", [*trax, str(steps + 2)], steps),  # It compiles in each of two first steps.
    ]
    return compare(contestants, length, plan, [ours("strict", length, steps)])


def main(flags: Flags) -> None:
    print(measure(Plan(flags.rounds), flags.steps, flags.sequence_length))


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
