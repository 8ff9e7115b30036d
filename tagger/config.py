"""The settings of a tagger. docs/tagger.md describes each."""

import dataclasses

from longloom.common.base.errors import require, require_choice
from longloom.common.base.settings import require_at_least, require_fraction
from longloom.common.training.config import RunConfig

FAMILY = "tagger"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    context: str = "lstm"
    width: int = 256
    layers: int = 2
    heads: int = 8
    ff_width: int = 2048
    spelling: bool = True
    embedding: int = 64
    filters: int = 128
    encoder: str | None = None
    lemmas: bool = False
    parser: bool = False
    tokenizer: bool = False
    dropout: float = 0.35
    word_dropout: float = 0.15
    label_smoothing: float = 0.05

    def __post_init__(self) -> None:
        require_choice("model.context", self.context, ("lstm", "transformer"))
        sizes = ("width", "layers", "heads", "ff_width", "embedding", "filters")
        require_at_least(1, "model", self, *sizes)
        require_fraction("model", self, "dropout", "word_dropout", "label_smoothing")
        parts = 2 if self.context == "lstm" else 2 * self.heads
        require(self.width % parts == 0, f"model.width={self.width} must be a multiple of {parts}.")

    @property
    def extra_columns(self) -> tuple[str, ...]:
        """Those that are learned besides the tags, if the treebank has them."""
        wanted = {"lemma": self.lemmas, "head": self.parser, "deprel": self.parser}
        return tuple(column for column, is_wanted in wanted.items() if is_wanted)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig:
    row_words: int = 64
    packed: bool = True
    most_forms: int = 100_000
    step_factor: float | None = None
    """Sets the steps to this times the root of the batches in an epoch."""

    def __post_init__(self) -> None:
        require_at_least(1, "data", self, "row_words", "most_forms", "step_factor")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaggerConfig(RunConfig):
    model: ModelConfig = ModelConfig()
    data: DataConfig = DataConfig()
