"""Trains a tagger on a CoNLL-U treebank. The same command resumes.

It learns UPOS, XPOS and FEATS, and with --preset full also tokens, sentences, lemmas and trees.

longloom tagger train --preset full --train train.conllu --dev dev.conllu --workdir runs/tagger
"""

from longloom.common.base.files import PathLike
from longloom.common.cli.train import run_train
from longloom.common.hardware import Hardware
from longloom.common.training.loop import Outcome
from longloom.tagger.config import TaggerConfig
from longloom.tagger.family import TAGGER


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
    return TAGGER.train(
        config,
        data=data,
        dev=dev,
        workdir=workdir,
        init_from=init_from,
        encoding=encoding,
        hardware=hardware,
    )


if __name__ == "__main__":
    run_train(TAGGER, train, __doc__)
