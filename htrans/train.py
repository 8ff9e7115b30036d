"""Trains a sliding-window, memorizing or block-recurrent transformer. The same command resumes.

longloom htrans train --train books/ --workdir runs/books --preset memorizing --minutes 10
"""

from longloom.common.base.files import PathLike
from longloom.common.cli.train import run_train
from longloom.common.hardware import Hardware
from longloom.common.training.loop import Outcome
from longloom.htrans.config import HtransConfig
from longloom.htrans.family import HTRANS
from longloom.tokenize.tokenizer import Tokenizer


def train(
    config: HtransConfig,
    *,
    data: PathLike | None = None,
    dev: PathLike | None = None,
    workdir: PathLike | None = None,
    tokenizer: Tokenizer | None = None,
    init_from: PathLike | None = None,
    load_dir: PathLike | None = None,
    encoding: str = "utf-8",
    hardware: Hardware | None = None,
    grow_vocabulary: bool = True,
) -> Outcome:
    """Trains, or resumes. `load_dir` is like `init_from`, with the optimizer and the step too."""
    return HTRANS.train(
        config,
        data=data,
        dev=dev,
        workdir=workdir,
        tokenizer=tokenizer,
        init_from=init_from,
        load_dir=load_dir,
        encoding=encoding,
        hardware=hardware,
        grow_vocabulary=grow_vocabulary,
    )


if __name__ == "__main__":
    run_train(HTRANS, train, __doc__)
