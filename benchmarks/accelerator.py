"""Times the full-size presets in bfloat16 on a GPU or TPU, and GPT-2 beside PyTorch on a GPU.

LONGLOOM_TEST_DATA=DIR ./bazel run --config=cuda //benchmarks:accelerator

The models start from random weights, so that nothing is downloaded.
"""

import json
import random
import statistics
import string
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from longloom.benchmarks.side_by_side import books, peer_script, test_data
from longloom.common.base.errors import require_choice
from longloom.common.base.flags import Flag, Flags, run_tool, write_json
from longloom.common.runs.metrics import METRICS_FILE, read_rows

_STEPS, _WARM_UP = 24, 4
_GPT2 = {"rows": 32, "length": 1024, "vocab_size": 50_257}
_MEMORY_32K = ("size/medium_150M.gin", "options/seq_512.gin", "options/external_memory_32k.gin")
_WORKLOADS = {
    "gpt2": (
        "gpt2_qa",
        "--preset=small",
        f"--gin_param=model.vocab_size={_GPT2['vocab_size']}",
        f"--batch_size={_GPT2['rows']}",
        f"--max_answer_len={_GPT2['length'] - 2}",
    ),
    "reformer": ("reformer", "--preset=base"),
    "htrans": (
        "htrans",
        *(f"--gin_file={name}" for name in ("base_htrans.gin", *_MEMORY_32K)),
        "--gin_param=data.sample_every=0",
        "--batch_size=32",
    ),
    "spout_lm": ("spout_lm", "--preset=gptsan", "--gin_param=model.switch_layers=2"),
    "tagger": ("tagger", "--preset=full"),
}
_PEERS = {"gpt2_eager": False, "gpt2_compiled": True}
FLAGS = [Flag("only", list, f"One of {', '.join([*_WORKLOADS, *_PEERS])}. May be repeated.", [])]


def full_pairs(folder: Path) -> Path:
    """Each pair fills the context, and all but its first two bytes are scored."""
    draws, path = random.Random(0), folder / "pairs.csv"
    answers = (
        "".join(draws.choices(string.ascii_letters, k=_GPT2["length"] - 3)) for _ in range(64)
    )
    path.write_text("question,answer\n" + "".join(f"q,{answer}\n" for answer in answers))
    return path


def ours(name: str, folder: Path) -> dict[str, Any]:
    family, *flags = _WORKLOADS[name]
    if family == "gpt2_qa":
        flags.append(f"--train={full_pairs(folder)}")
    elif family == "tagger":
        flags.append(f"--train={test_data() / 'ud' / 'en_ewt' / 'en_ewt-ud-dev.conllu'}")
    else:
        flags += books()
    flags += ["--dtype=bfloat16", f"--steps={_STEPS}", f"--eval_every={_STEPS}"]
    flags += ["--gin_param=training.eval_tokens=1024", f"--workdir={folder / 'run'}"]
    command = [sys.executable, "-P", "-m", f"longloom.{family}.train", *flags]
    subprocess.run(command, stdout=sys.stderr, check=True)
    steps = [row for row in read_rows(folder / "run" / METRICS_FILE) if row["split"] == "train"]
    names = ("tokens_per_second", "model_flops_per_second", "model_flops_utilization")
    timed = steps[_WARM_UP:]
    return {x: statistics.median(row[x] for row in timed) for x in names if x in timed[0]}


def pytorch(compiled: bool) -> dict[str, Any]:
    workload = json.dumps({**_GPT2, "compiled": compiled})
    output = subprocess.check_output(peer_script("gpt2_autocast.py", workload, str(_STEPS)))
    seconds = statistics.median(json.loads(output.splitlines()[-1])[_WARM_UP:])
    return {"tokens_per_second": _GPT2["rows"] * _GPT2["length"] / seconds}


def main(flags: Flags) -> None:
    for name in flags.only or [*_WORKLOADS, *_PEERS]:
        require_choice("--only", name, [*_WORKLOADS, *_PEERS])
        with tempfile.TemporaryDirectory() as folder:
            figures = pytorch(_PEERS[name]) if name in _PEERS else ours(name, Path(folder))
        write_json({"workload": name, **figures})


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
