"""Writes one self-contained HTML page that compares runs: curves, differing settings and samples.

longloom common report runs/books runs/books-wide --output report.html
"""

import io
import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from longloom.common.base import pages
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike, write_atomically
from longloom.common.base.flags import Flag, Flags, run_tool, write_result
from longloom.common.base.pages import as_text
from longloom.common.runs.metrics import (
    ANSWERS,
    ANSWERS_FILE,
    METRICS_FILE,
    SAMPLES_FILE,
    read_rows,
)
from longloom.common.runs.per_document import paired_change, read_scores
from longloom.common.runs.run_folder import RunFolder

FLAGS = [
    Flag("runs", list, "Run folders. The flag's name may be left out.", [], positional=True),
    Flag("per_document", list, "What `evaluate --per_document` wrote: once for each run.", []),
    Flag("output", str, "The page to write. Default: standard output."),
]
_CHARTS = [
    ("Training loss", "train", "loss"),
    ("Held-out loss", "dev", "loss"),
    ("Tokens per second", "train", "tokens_per_second"),
    ("Learning rate", "train", "learning_rate"),
]
_MOST_POINTS = 400
_FIRST_POSITION = 128  # Where the first stretch stands on a logarithmic axis.
_COLOURS = matplotlib.colormaps["tab10"]
_STYLE = """
figure { display: inline-block; margin: 0 1em 1em 0; width: 32em; max-width: 100%; }
figcaption { font-weight: 600; }
svg { width: 100%; height: auto; }
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #f5f5f5; padding: .75em; }
"""


class _Run(NamedTuple):
    label: str
    """Its name and its colour, as HTML."""
    settings: dict[str, Any]
    rows: list[dict[str, Any]]
    samples: list[dict[str, Any]]
    answers: dict[str, Any] | None


def report(workdirs: Sequence[PathLike], *, per_document: Sequence[PathLike] = ()) -> str:
    """Returns the page. It has no script and loads nothing."""
    require(workdirs, "Name one or more run folders.")
    runs = [_read(workdir, number) for number, workdir in enumerate(workdirs)]
    names = dict.fromkeys(name for run in runs for name in run.settings)
    differing = [x for x in names if len({json.dumps(run.settings.get(x)) for run in runs}) > 1]
    return "\n".join(
        [
            pages.head("Longloom runs", _STYLE),
            "<h1>Longloom runs</h1>",
            _table(runs, [_summary(run) for run in runs]),
            *_documents(runs, per_document),
            *map(_answers, runs),
            "<h2>Curves</h2>",
            *(_chart(runs, *chart) for chart in _CHARTS),
            "<h2>Settings that differ</h2>",
            _table(runs, [{x: run.settings.get(x, "") for x in differing} for run in runs]),
            "<details><summary>All settings</summary>",
            _table(runs, [run.settings for run in runs]),
            "</details><h2>Samples</h2>",
            *map(_samples, runs),
            "</html>\n",
        ]
    )


def _read(workdir: PathLike, number: int) -> _Run:
    folder = RunFolder(workdir)
    record, colour = folder.describe(), matplotlib.colors.to_hex(_COLOURS(number % _COLOURS.N))
    data = {f"{name} (fingerprint)": value for name, value in record["data"].items()}
    answers = folder.path / ANSWERS_FILE
    return _Run(
        f'<span style="color: {colour}">&#9632;</span> {as_text(workdir)}',
        {"family": record["family"], **record["config"], **data},
        read_rows(folder.path / METRICS_FILE),
        read_rows(folder.path / SAMPLES_FILE),
        ANSWERS.read(answers) if answers.exists() else None,
    )


def _summary(run: _Run) -> dict[str, Any]:
    last = {row["split"]: row for row in run.rows}
    train, dev = last.get("train", {}), last.get("dev", {})
    return {
        "family": run.settings["family"],
        "steps": train.get("step", 0),
        "training minutes": f"{train.get('seconds', 0) / 60:.1f}",
        **{f"last held-out {name}": f"{x:.4g}" for name, x in dev.items() if type(x) is float},
    }


def _table(runs: Sequence[_Run], columns: Sequence[dict[str, Any]]) -> str:
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(column.get(name, "") for column in columns)] for name in names]
    return pages.table(["", *(run.label for run in runs)], rows)


def _chart(runs: Sequence[_Run], title: str, split: str, name: str) -> str:
    """A long curve is averaged over equal stretches."""
    figure = Figure((5.2, 3), layout="constrained")
    axes = figure.subplots()
    for number, run in enumerate(runs):
        rows = [row for row in run.rows if row["split"] == split and row.get(name) is not None]
        points = np.array([(row["step"], row[name]) for row in rows], float).reshape(-1, 2)
        size = max(1, math.ceil(len(points) / _MOST_POINTS))
        means = [points[i : i + size].mean(axis=0) for i in range(0, len(points), size)]
        style = {"color": _COLOURS(number % _COLOURS.N), "marker": "." if len(means) < 40 else ""}
        axes.plot(*np.reshape(means, (-1, 2)).T, linewidth=1.2, **style)  # type: ignore[arg-type]
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return _figure(title, figure)


def _documents(runs: Sequence[_Run], files: Sequence[PathLike]) -> list[str]:
    if not files:
        return []
    require(len(files) == len(runs), f"Give --per_document once for each of {len(runs)} run(s).")
    every = list(map(read_scores, files))
    figure = Figure((5.2, 3), layout="constrained")
    axes, columns = figure.subplots(), []
    for number, scores in enumerate(every):
        positions = [max(start, _FIRST_POSITION) for start in scores.by_position]
        losses = list(scores.by_position.values())
        axes.plot(positions, losses, color=_COLOURS(number % _COLOURS.N), marker=".")
        column = {"documents": len(scores.nats), "bits per byte": f"{scores.bits_per_byte:.3f}"}
        change = paired_change(every[0], scores) if number else ""
        columns.append(column | {"against the first (95% interval, paired)": change})
    axes.set(xscale="log", xlabel="tokens before, in the same document", ylabel="nats a token")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    return ["<h2>Documents</h2>", _table(runs, columns), _figure("Loss by position", figure)]


def _figure(title: str, figure: Figure) -> str:
    figure.axes[0].grid(alpha=0.3)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": title}):
        blank = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        drawn = io.StringIO()
        figure.savefig(drawn, format="svg", metadata=blank)
    svg = drawn.getvalue()
    return f"<figure><figcaption>{title}</figcaption>{svg[svg.index('<svg') :]}</figure>"


def _answers(run: _Run) -> str:
    """The wrong ones come first."""
    if run.answers is None:
        return ""
    record, names = run.answers, ("question", "expected", "after", "before")
    answers = sorted(record["answers"], key=lambda x: x["is_exact"])
    rows = [["✓" if x["is_exact"] else "✗", *(x[name] for name in names)] for x in answers]
    kind = "held-out questions" if record["held_out"] else "questions that it was trained on"
    return (
        f"<h2>Answers of {run.label}</h2><p>Exact match on {len(rows)} {kind}: "
        f"{record['exact_match_before']:.0f}% before training, {record['exact_match']:.0f}% at "
        f"step {as_text(record['step'])}.</p><details><summary>Each answer</summary>"
        f"{pages.table(['', 'Question', 'Expected', 'Answer', 'Before training'], rows)}</details>"
    )


def _samples(run: _Run) -> str:
    latest = {sample["name"]: sample for sample in run.samples}
    shown = [
        f"<p>{as_text(name)}, at step {as_text(x['step'])}</p><pre>{as_text(x['text'])}</pre>"
        for name, x in latest.items()
    ]
    return f"<h3>{run.label}</h3>" + ("\n".join(shown) or "<p>None.</p>")


def main(flags: Flags) -> None:
    page = report(flags.runs, per_document=flags.per_document)
    if flags.output is None:
        write_result(page)
    else:
        write_atomically(pages.page_path(flags.output), page.encode())


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
