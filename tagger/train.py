"""Trains a tagger for UPOS, XPOS and FEATS on a CoNLL-U treebank. The same command resumes.

longloom tagger train --train train.conllu --dev dev.conllu --workdir runs/tagger
"""

from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.cli.train import next_command, read_changes, train_flags, train_or_describe
from longloom.common.hardware import Hardware
from longloom.common.runs.metrics import METRICS_FILE, read_rows
from longloom.common.runs.run_folder import RunFolder
from longloom.common.training.loop import Outcome, run_training
from longloom.tagger.compat import flags as compat
from longloom.tagger.config import FAMILY, TaggerConfig
from longloom.tagger.presets import PRESETS, preset
from longloom.tagger.scoring import METRICS
from longloom.tagger.task import TaggingTask, read_treebank

_SETTING_FLAGS = {
    "model.encoder": Flag("encoder", str, "A BERT or XLM-R to add, frozen: a Hub name or a folder.")
}
FLAGS = [*train_flags(PRESETS), *_SETTING_FLAGS.values(), *compat.FLAGS]


def train(
    config: TaggerConfig,
    *,
    data: PathLike,
    dev: PathLike | None = None,
    workdir: PathLike | None = None,
    init_from: PathLike | None = None,
    encoding: str = "utf-8",
    hardware: Hardware | None = None,
) -> Outcome:
    """Trains, or resumes, until the budget is spent or dev stops improving."""
    hardware = hardware or Hardware()
    task = _task(config, data, dev, init_from, encoding, hardware)
    return run_training(task, workdir, hardware, init_from)


def _task(
    config: TaggerConfig,
    data: PathLike,
    dev: PathLike | None,
    init_from: PathLike | None,
    encoding: str,
    hardware: Hardware,
) -> TaggingTask:
    hardware.start()
    if init_from is not None:
        RunFolder(init_from).config(FAMILY, TaggerConfig)
    treebanks = [(x, read_treebank(x, encoding)) for x in (data, dev) if x is not None]
    return TaggingTask(config, treebanks, hardware, init_from)


def _print_best(outcome: Outcome) -> None:
    step = RunFolder(outcome.workdir).checkpoints.find("best")
    rows = [row for row in read_rows(outcome.workdir / METRICS_FILE) if row["split"] == "dev"]
    best = next((row for row in rows if row["step"] == step), outcome.dev)
    shown = (f"{name} {best[name]:.2f}" for name in METRICS.values() if name in best)
    print(f"Held out at step {step}, the best: {', '.join(shown)}")
    print(next_command(FAMILY, "tag", outcome, "--input text.txt"), end="")


def main(flags: Flags) -> None:
    flags, settings = compat.translate(flags)
    require(flags.train, "--train is required: a CoNLL-U file, a folder of them or a quoted glob.")
    config = preset(flags.preset or "default", read_changes(flags, _SETTING_FLAGS, settings))
    hardware = Hardware.from_flags(flags)
    task = _task(config, flags.train, flags.dev, flags.init_from, flags.encoding, hardware)
    train_or_describe(task, hardware, flags, _print_best, flags.init_from)


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
