"""What the tasks of language models share: their text, and a vocabulary that fits its tokenizer."""

from pathlib import Path
from typing import Any

from longloom.common.base import settings
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.hardware import Hardware
from longloom.common.training.task import Task
from longloom.datasets.text.opening import Splits, open_splits
from longloom.tokenize.load import inherit_tokenizer
from longloom.tokenize.tokenizer import Tokenizer


class LanguageTask(Task):
    def __init__(self, config: Any, splits: Splits, grow_vocabulary: bool):
        needed = splits.tokenizer.vocab_size
        if config.model.vocab_size < needed:
            require(
                grow_vocabulary,
                f"The tokenizer has {needed} ids, so some lie outside the model's vocabulary: "
                f"model.vocab_size={config.model.vocab_size}.",
            )
            config = settings.override(config, {"model.vocab_size": needed})
        self.config, self.splits, self.fingerprints = config, splits, splits.fingerprints

    def save_assets(self, folder: Path) -> None:
        self.splits.tokenizer.save(folder / "tokenizer")


def open_text(
    data: PathLike | None,
    dev: PathLike | None,
    tokenizer: Tokenizer | None,
    earlier_run: PathLike | None,
    encoding: str,
    hardware: Hardware,
) -> Splits:
    """Starts the devices first, so that a missing one is reported before text is prepared."""
    hardware.start()
    return open_splits(data, dev, inherit_tokenizer(earlier_run, tokenizer), encoding)
