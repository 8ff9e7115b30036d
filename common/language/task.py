"""What the tasks of language models share: their text, and a vocabulary that fits its tokenizer."""

from pathlib import Path
from typing import Any

import numpy as np

from longloom.common.base import settings
from longloom.common.base.errors import require
from longloom.common.base.files import PathLike
from longloom.common.training.pretrained import Pretrained
from longloom.common.training.task import Task
from longloom.datasets.text.opening import open_splits
from longloom.tokenize.byte_level import ByteTokenizer
from longloom.tokenize.tokenizer import Tokenizer

_EXCERPT_TOKENS = 4096


class LanguageTask(Task):
    def __init__(
        self,
        config: Any,
        pretrained: Pretrained | None,
        *,
        data: PathLike | None,
        dev: PathLike | None,
        tokenizer: Tokenizer | None,
        encoding: str,
        grow_vocabulary: bool,
    ):
        if pretrained:
            tokenizer = pretrained.tokenizer(tokenizer)
        self.splits = open_splits(data, dev, tokenizer, encoding)
        needed = self.splits.tokenizer.vocab_size
        if config.model.vocab_size < needed:
            require(
                grow_vocabulary,
                f"The tokenizer has {needed} ids, so some lie outside the model's vocabulary: "
                f"model.vocab_size={config.model.vocab_size}.",
            )
            config = settings.override(config, {"model.vocab_size": needed})
        self.config, self.pretrained = config, pretrained
        self.fingerprints = self.splits.fingerprints
        self.epoch_tokens = float(self.splits.train.size)

    def excerpt(self) -> str:
        """It ends within a line, halfway through the longest held-out document at most."""
        dev, tokenizer = self.splits.dev, self.splits.tokenizer
        if not tokenizer.has_text:
            return ""
        longest = np.argmax(dev.text_stops - dev.starts)
        start, stop = dev.starts[longest], dev.text_stops[longest]
        ids = dev.dataset.read(start, min((start + stop) // 2, start + _EXCERPT_TOKENS))
        return tokenizer.decode(ids).decode(errors="ignore")

    def save_assets(self, folder: Path) -> None:
        self.splits.tokenizer.save(folder / "tokenizer")


def with_wrap_ids(config: Any, tokenizer: Tokenizer) -> Any:
    """For a model with `unwrap`. Only among bytes is a space always a token of its own."""
    if config.model.unwrap and not config.model.wrap_ids and isinstance(tokenizer, ByteTokenizer):
        ids = tuple(tokenizer.encode("\n ").tolist())
        return settings.override(config, {"model.wrap_ids": ids})
    return config
