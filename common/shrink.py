"""Drops the optimizer's state from a finished run. It can then be used, but not resumed.

longloom common shrink --workdir runs/faq --keep best
"""

from pathlib import Path

from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.base.logs import log
from longloom.common.runs.run_folder import RunFolder

FLAGS = [
    Flag("workdir", str, "The run folder.", required=True),
    Flag("keep", str, "best, last or a step: delete all other checkpoints. Default: keep all."),
]


def shrink(workdir: PathLike, *, keep: str | int | None = None) -> None:
    run = RunFolder(workdir)
    run.describe()
    before = _megabytes(run.path)
    with run.locked():
        run.checkpoints.shrink(keep)
    log.info(f"{workdir} has gone from {before:,.1f} to {_megabytes(run.path):,.1f} MB.")


def _megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.glob("**/*") if path.is_file()) / 1e6


def main(flags: Flags) -> None:
    shrink(flags.workdir, keep=flags.keep)


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
