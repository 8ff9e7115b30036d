"""Times an htrans training step against Meliad's formulation in plain JAX.

    ./bazel run //benchmarks:htrans

It also shows the cost of memory and recurrence, and of a document ten times as long.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from longloom.benchmarks.side_by_side import Comparison, Contestant, Plan, compare, peer, trainer
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.parallel.compiling import CPU_OPTIONS

FLAGS = [
    Flag("steps", int, "Timed steps in each process.", 5),
    Flag("rounds", int, "Processes for each contestant, in turn.", 2),
    Flag("extras", bool, "Also time memory, recurrence and long documents.", True),
]
_SIZES = {
    "vocab_size": 256,
    "width": 256,
    "ff_width": 1024,
    "layers": 4,
    "heads": 4,
    "head_size": 64,
    "window": 512,
    "segment": 4096,
}
_WORKLOAD = [
    *(f"--gin_param=model.{name}={size}" for name, size in _SIZES.items()),
    "--gin_file=base_htrans.gin",
    "--gin_file=options/enable_scan.gin",
    "--gin_param=DROPOUT_RATE=0.0",
    "--gin_param=ATTN_DROPOUT_RATE=0.0",
    "--gin_param=training.eval_tokens=4096",
    "--batch_size=1",
]
_MEMORY = ["--gin_param=model.memory_layers=-2"]  # 8,192 pairs and 32 neighbours.
_RECURRENCE = ["--gin_param=model.recurrent_layers=-2", "--gin_param=model.layout='skip'"]


def ours(name: str, steps: int, *flags: str) -> Contestant:
    return trainer(name, "htrans", [*_WORKLOAD, *flags], steps)


def whole_document(folder: Path, segments: int) -> Contestant:
    """Reads one document from its start to its end, with memory and recurrence."""
    length, path = segments * _SIZES["segment"], folder / f"{segments}.npy"
    np.save(path, np.random.default_rng(0).integers(1, _SIZES["vocab_size"], length))
    data = f"--train={path}", f"--dev={path}"
    return ours(f"  both, {length:,}-token document", segments - 1, *_MEMORY, *_RECURRENCE, *data)


def measure(plan: Plan, steps: int = 5, with_extras: bool = False) -> Comparison:
    script = Path(__file__).parent / "peers" / "htrans_plain_jax.py"
    plain: list[str | Path] = [sys.executable, script, json.dumps(_SIZES), str(steps + 1)]
    with tempfile.TemporaryDirectory() as folder:
        contestants = [
            peer("Plain JAX", [*plain, "{}"], steps),
            peer("Plain JAX, our compiler options", [*plain, json.dumps(CPU_OPTIONS)], steps),
            ours("Longloom", steps),
        ]
        extras = [
            ours("  with memory", steps, *_MEMORY),
            ours("  with recurrence", steps, *_RECURRENCE),
            whole_document(Path(folder), 5),
            whole_document(Path(folder), 50),
        ]
        return compare(contestants, _SIZES["segment"], plan, extras * with_extras)


def main(flags: Flags) -> None:
    print(measure(Plan(flags.rounds), flags.steps, flags.extras))


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
