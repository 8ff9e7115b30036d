"""Trains GPTSAN, a mixture of experts that a spout vector steers. The same command resumes.

longloom spout_lm train --train authors/ --tokenizer ja-swe36k.txt --workdir runs/authors
"""

from longloom.common.base.files import PathLike
from longloom.common.cli.train import run_train
from longloom.common.hardware import Hardware
from longloom.common.training.loop import Outcome
from longloom.spout_lm.config import SpoutConfig
from longloom.spout_lm.family import SPOUT_LM
from longloom.tokenize.tokenizer import Tokenizer


def train(
    config: SpoutConfig,
    *,
    data: PathLike | None = None,
    dev: PathLike | None = None,
    workdir: PathLike | None = None,
    tokenizer: Tokenizer | None = None,
    init_from: PathLike | None = None,
    skip_damaged: bool = False,
    encoding: str = "utf-8",
    hardware: Hardware | None = None,
) -> Outcome:
    """Trains, or resumes. `init_from` brings its sizes, rules and classes."""
    return SPOUT_LM.train(
        config,
        data=data,
        dev=dev,
        workdir=workdir,
        tokenizer=tokenizer,
        init_from=init_from,
        skip_damaged=skip_damaged,
        encoding=encoding,
        hardware=hardware,
    )


if __name__ == "__main__":
    run_train(SPOUT_LM, train, __doc__)
