"""Trains with and without far context for equal times, and scores the same held-out documents.

    LONGLOOM_TEST_DATA=DIR ./bazel run //benchmarks:far_context -- --output runs/far

It takes two hours. What `--output` already holds is not trained again.
"""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any, NamedTuple

from longloom.benchmarks.side_by_side import test_data
from longloom.common.base import settings
from longloom.common.base.errors import require_choice
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.runs.metrics import METRICS_FILE, read_rows
from longloom.common.runs.per_document import paired_change, read_scores
from longloom.common.training.presets import Presets
from longloom.htrans.presets import PRESETS as HTRANS
from longloom.reformer.presets import PRESETS as REFORMER

FLAGS = [
    Flag("output", str, "The folder for the runs.", required=True),
    Flag("only", list, "A row to run, in place of all. May be repeated.", []),
]
_PRESETS: dict[str, Presets[Any]] = {"htrans": HTRANS, "reformer": REFORMER}
_PASSAGE, _BETWEEN = 4000, 20_000


class Row(NamedTuple):
    family: str
    text: str
    minutes: float
    flags: tuple[str, ...] = ()
    baseline: str | None = None


def released_default(family: str) -> tuple[str, ...]:
    """Returns the flags that turn today's default preset into that of the first release."""
    presets = _PRESETS[family]
    now = settings.flatten(presets.config("default"))
    then = settings.flatten(settings.override(presets.kind(), presets.history()["default"][0]))
    return tuple(f"--gin_param={name}={x!r}" for name, x in then.items() if x != now[name])


def all_rows() -> dict[str, Row]:
    rows = {}
    for family in _PRESETS:
        rows[f"{family}-repeat"] = Row(family, "books", 3)
        for text in ("books", "code"):
            before = f"{family}-{text}-before"
            rows[before] = Row(family, text, 10, released_default(family))
            rows[f"{family}-{text}"] = Row(family, text, 10, baseline=before)
    return rows | {
        "local": Row(
            "reformer", "code", 3, ("--preset=lsh", "--gin_param=model.attention='local'")
        ),
        "lsh": Row("reformer", "code", 3, ("--preset=lsh",), "local"),
        "xl": Row("htrans", "code", 3, ("--preset=xl",)),
        "memorizing": Row("htrans", "code", 3, ("--preset=memorizing",), "xl"),
        "no-memory": Row(
            "htrans", "code", 3, ("--preset=memorizing", "--gin_param=model.memory_layers=()"), "xl"
        ),
        "recurrent": Row("htrans", "code", 3, ("--preset=recurrent",), "xl"),
    }


def python_source(folder: Path) -> Path:
    """Every eighth file of Python's standard library is held out."""
    for i, file in enumerate(sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))):
        split = folder / ("train" if i % 8 else "test")
        split.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, split)
    return folder


def tool(family: str, name: str, *flags: str | Path) -> str:
    command = [sys.executable, "-P", "-m", f"longloom.{family}.{name}", *flags]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def repeated_passage(family: str, run: Path, books: Path) -> str:
    """Scores a passage 24 kB after it first stood, and new text in the same place."""
    text, losses = (books / "test" / "treasure_island.txt").read_text()[100_000:], []
    (run / "context.txt").write_text(text[: _PASSAGE + _BETWEEN])
    for start in (0, _PASSAGE + _BETWEEN):
        (run / "passage.txt").write_text(text[start : start + _PASSAGE])
        flags = "--workdir", run, "--context", run / "context.txt", "--data", run / "passage.txt"
        losses.append(json.loads(tool(family, "evaluate", *flags))["bits_per_byte"])
    return f"{losses[0]:.3f} | {losses[0] / losses[1]:.2f} of new text's {losses[1]:.3f}"


def measure(name: str, row: Row, output: Path) -> str:
    text = test_data() / "books" if row.text == "books" else python_source(output / "code")
    run, scores = output / name, output / f"{name}.jsonl"
    training = "--train", text / "train", f"--minutes={row.minutes}", "--workdir", run
    tool(row.family, "train", *row.flags, *training)
    tokens = [x["tokens"] for x in read_rows(run / METRICS_FILE) if x["split"] == "train"]
    start = f"| `{name}` | {row.minutes} | {sum(tokens) / 1e6:.1f} |"
    if name.endswith("repeat"):
        return f"{start} {repeated_passage(row.family, run, text)} |"
    tool(
        row.family, "evaluate", "--workdir", run, "--data", text / "test", "--per_document", scores
    )
    ours, theirs = read_scores(scores), output / f"{row.baseline}.jsonl"
    change = paired_change(read_scores(theirs), ours) if theirs.exists() else ""
    return f"{start} {ours.bits_per_byte:.3f} | {change} |"


def main(flags: Flags) -> None:
    rows = all_rows()
    for name in flags.only:
        require_choice("--only", name, rows)
    print("| Row | Minutes | Million tokens | Bits per byte | Change |\n|---|---|---|---|---|")
    for name in flags.only or rows:
        print(measure(name, rows[name], Path(flags.output)), flush=True)


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
