"""Trains a Reformer language model on your text. The same command again resumes.

longloom reformer train --train books/ --workdir runs/books --minutes 10
"""

from longloom.common.base.files import PathLike
from longloom.common.cli.train import run_train
from longloom.common.hardware import Hardware
from longloom.common.training.loop import Outcome
from longloom.reformer.config import ReformerConfig
from longloom.reformer.family import REFORMER
from longloom.tokenize.tokenizer import Tokenizer


def train(
    config: ReformerConfig,
    *,
    data: PathLike | None = None,
    dev: PathLike | None = None,
    workdir: PathLike | None = None,
    tokenizer: Tokenizer | None = None,
    init_from: PathLike | None = None,
    encoding: str = "utf-8",
    hardware: Hardware | None = None,
    grow_vocabulary: bool = True,
) -> Outcome:
    """Trains, or resumes, until the config's budget is spent."""
    return REFORMER.train(
        config,
        data=data,
        dev=dev,
        workdir=workdir,
        tokenizer=tokenizer,
        init_from=init_from,
        encoding=encoding,
        hardware=hardware,
        grow_vocabulary=grow_vocabulary,
    )


if __name__ == "__main__":
    run_train(REFORMER, train, __doc__)
