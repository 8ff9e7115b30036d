"""Runs every workload against its peers, and prints one table. It takes up to an hour.

LONGLOOM_TEST_DATA=DIR ./bazel run //benchmarks:all -- --json results.json
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from longloom.benchmarks import (
    decoding,
    gpt2_qa,
    htrans,
    japanese,
    pipeline,
    reformer,
    spout_lm,
    tagger,
)
from longloom.benchmarks.side_by_side import Comparison, Plan
from longloom.common.base.errors import require_choice
from longloom.common.base.files import write_atomically
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.base.logs import log

FLAGS = [
    Flag("json", str, "A file for the rows of the table."),
    Flag("only", list, "A workload to run. May be repeated. Default: all.", []),
    Flag("rounds", int, "Processes for each contestant, in turn. The first has a cold cache.", 2),
    Flag("profile", bool, "Also run our side on one core, to see where its time goes.", False),
    Flag("peak", bool, "Only print the device's rate in a large matrix product.", False),
]
_COLUMNS = {
    "rate": ("rate", "{:,.1f}"),
    "slowest": ("slowest", "{:,.1f}"),
    "fastest": ("fastest", "{:,.1f}"),
    "unit": ("", "{}/s"),
    "ratio": ("ratio", "{:.2f}"),
    "peak_gib": ("GiB", "{:.2f}"),
    "peer_peak_gib": ("peer's", "{:.2f}"),
    "share_of_peak": ("of peak", "{:.0%}"),
    "cold_seconds": ("cold, s", "{:.1f}"),
    "warm_seconds": ("warm, s", "{:.1f}"),
    "peer_warm_seconds": ("peer's", "{:.1f}"),
}
_BFLOAT16 = "gpt2_pairs_bfloat16"


def matmul_peak() -> float:
    size, seconds = 2048 if jax.default_backend() == "cpu" else 8192, []
    x, multiply = jax.random.normal(jax.random.key(0), (size, size)), jax.jit(jax.numpy.dot)
    for _ in range(12):
        start = time.perf_counter()
        multiply(x, x).block_until_ready()
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)


def multiplies_bfloat16() -> bool:
    """Whether the processor has AMX or AVX-512 BF16."""
    features = Path("/proc/cpuinfo")
    return features.exists() and "_bf16" in features.read_text()


def table(rows: list[dict[str, Any]]) -> str:
    lines = [f"{'':20}" + "".join(f"{title:>10}" for title, _ in _COLUMNS.values())]
    for row in rows:
        cells = ("" if row[x] is None else form.format(row[x]) for x, (_, form) in _COLUMNS.items())
        lines.append(f"{row['workload']:20}" + "".join(f"{cell:>10}" for cell in cells))
    return "\n".join(lines)


def main(flags: Flags) -> None:
    if flags.peak:
        print(matmul_peak())
        return
    workloads: dict[str, Callable[[Plan], Comparison]] = {
        "reformer": reformer.measure,
        "htrans": htrans.measure,
        "gpt2_pairs": gpt2_qa.measure_pairs,
        _BFLOAT16: lambda plan: gpt2_qa.measure_pairs(plan, dtype="bfloat16"),
        "lora_chat": gpt2_qa.measure_lora,
        "gpt2_generate": decoding.measure,
        "gpt2_generate_int8": lambda plan: decoding.measure(plan, int8=True),
        "spout_lm": spout_lm.measure,
        "tagger": lambda plan: tagger.measure(plan, models["tagger"]),
        "pipeline": lambda plan: pipeline.measure(plan, models["pipeline"]),
        "tokenize": japanese.measure,
    }
    names = flags.only or [x for x in workloads if x != _BFLOAT16 or multiplies_bfloat16()]
    for name in names:
        require_choice("--only", name, workloads)
    trainers = {"tagger": tagger.trained, "pipeline": pipeline.trained}
    models, rows = {name: trainers[name]() for name in names if name in trainers}, []
    # In a process of its own, so that this one holds no device.
    peak = float(subprocess.check_output([sys.executable, "-P", "-m", __spec__.name, "--peak"]))
    with tempfile.TemporaryDirectory() as os.environ["LONGLOOM_CACHE"]:
        for name in names:
            comparison = workloads[name](Plan(flags.rounds, flags.profile))
            log.info(f"\n{name}\n{comparison}\n")
            rows.append({"workload": name, **comparison.row(peak)})
    print(f"{table(rows)}\n\nThe matmul peak is {peak / 1e9:,.0f} GFLOP/s.")
    if flags.json:
        write_atomically(Path(flags.json), json.dumps(rows, indent=2).encode())


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
