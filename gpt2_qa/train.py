"""Trains GPT-2 to answer questions, from a base model or from scratch. The same command resumes.

longloom gpt2_qa train --base_model distilbert/distilgpt2 --train faq.csv --workdir runs/faq
"""

from longloom.common.base.files import PathLike
from longloom.common.cli.train import run_train
from longloom.common.hardware import Hardware
from longloom.common.training.loop import Outcome
from longloom.datasets.qa.files import PairReading
from longloom.gpt2_qa.config import Gpt2Config
from longloom.gpt2_qa.family import GPT2_QA
from longloom.tokenize.tokenizer import Tokenizer


def train(
    config: Gpt2Config,
    *,
    data: PathLike,
    dev: PathLike | None = None,
    workdir: PathLike | None = None,
    tokenizer: Tokenizer | None = None,
    base_model: PathLike | None = None,
    reading: PairReading | None = None,
    hardware: Hardware | None = None,
) -> Outcome:
    """Trains, or resumes, until the config's budget is spent. A base model brings its sizes."""
    return GPT2_QA.train(
        config,
        data=data,
        dev=dev,
        workdir=workdir,
        tokenizer=tokenizer,
        base_model=base_model,
        reading=reading,
        hardware=hardware,
    )


if __name__ == "__main__":
    run_train(GPT2_QA, train, __doc__)
