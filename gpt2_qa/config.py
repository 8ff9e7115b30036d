"""The settings of a GPT-2 run on pairs. docs/gpt2_qa.md describes each."""

import dataclasses

from longloom.common.base.errors import require, require_choice
from longloom.common.base.settings import require_at_least
from longloom.common.nn.layers import ACTIVATIONS
from longloom.common.training.config import RunConfig

FAMILY = "gpt2_qa"
_ANSWER_TOKENS = 160


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    vocab_size: int = 258
    context: int = 1024
    width: int = 768
    heads: int = 12
    layers: int = 12
    ff_width: int | None = None
    activation: str = "gelu"
    epsilon: float = 1e-5
    lora_rank: int = 0
    lora_scale: float = 2.0

    def __post_init__(self) -> None:
        require_at_least(1, "model", self, "vocab_size", "width", "heads", "layers", "ff_width")
        require_at_least(0, "model", self, "epsilon", "lora_rank", "lora_scale")
        require_at_least(4, "model", self, "context")
        require_choice("model.activation", self.activation, ACTIVATIONS)
        require(
            self.width % self.heads == 0,
            f"model.heads={self.heads} must divide model.width={self.width}.",
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig:
    direction: str = "QtoA"
    answer_tokens: int | None = None
    plain: bool = False
    """An imported model that never saw a separator. It continues its prompt."""

    def __post_init__(self) -> None:
        require_choice("--train_type", self.direction, ("QtoA", "AtoQ"))

    @property
    def sides(self) -> slice:
        """Turns (question, answer) into (source, target)."""
        return slice(None, None, 1 if self.direction == "QtoA" else -1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Gpt2Config(RunConfig):
    model: ModelConfig = ModelConfig()
    data: DataConfig = DataConfig()

    def __post_init__(self) -> None:
        require(
            2 <= self.answer_tokens <= self.model.context - 2,
            f"--max_answer_len {self.answer_tokens} must be from 2 to {self.model.context - 2}: "
            f"the question shares the model's {self.model.context} positions.",
        )

    @property
    def answer_tokens(self) -> int:
        asked = self.data.answer_tokens
        return min(_ANSWER_TOKENS, self.model.context // 2) if asked is None else asked

    @property
    def limits(self) -> tuple[int, ...]:
        """The most ids of a source with its separator, and of a target with its end token."""
        limits = [self.model.context - self.answer_tokens, self.answer_tokens]
        return tuple(limits[self.data.sides])
