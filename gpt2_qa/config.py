"""The settings of a GPT-2 run on pairs. docs/gpt2_qa.md describes each."""

import dataclasses

from longloom.common.base.errors import require, require_choice
from longloom.common.base.settings import require_at_least
from longloom.common.nn.layers import ACTIVATIONS
from longloom.common.training.config import RunConfig

FAMILY = "gpt2_qa"
GPT2, LLAMA, QWEN2, QWEN3 = ARCHITECTURES = ("gpt2", "llama", "qwen2", "qwen3")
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

    architecture: str = GPT2
    kv_heads: int | None = None
    head_size: int | None = None
    tied_output: bool = True
    rope_theta: float = 10_000.0
    rope_scaling: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        require_at_least(1, "model", self, "vocab_size", "width", "heads", "layers", "ff_width")
        require_at_least(0, "model", self, "epsilon", "lora_rank", "lora_scale")
        require_at_least(4, "model", self, "context")
        require_choice("model.activation", self.activation, ACTIVATIONS)
        require(
            self.head_size or self.width % self.heads == 0,
            f"model.heads={self.heads} must divide model.width={self.width}.",
        )
        self._check_architecture()

    @property
    def is_gpt2(self) -> bool:
        return self.architecture == GPT2

    @property
    def has_qkv_bias(self) -> bool:
        return self.architecture in (GPT2, QWEN2)

    @property
    def has_head_norms(self) -> bool:
        return self.architecture == QWEN3

    @property
    def key_heads(self) -> int:
        return self.kv_heads or self.heads

    @property
    def head_width(self) -> int:
        return self.head_size or self.width // self.heads

    @property
    def hidden_width(self) -> int:
        return self.ff_width or 4 * self.width

    @property
    def qkv_widths(self) -> tuple[int, ...]:
        return tuple(n * self.head_width for n in (self.heads, self.key_heads, self.key_heads))

    def _check_architecture(self) -> None:
        require_choice("model.architecture", self.architecture, ARCHITECTURES)
        require_at_least(1, "model", self, "kv_heads", "head_size", "rope_theta")
        require(
            not self.is_gpt2 or (self.tied_output and not (self.kv_heads or self.head_size)),
            "model.kv_heads, head_size and tied_output need another model.architecture than gpt2.",
        )
        require(
            self.heads % self.key_heads == 0,
            f"model.kv_heads={self.kv_heads} must divide model.heads={self.heads}.",
        )
        require(self.is_gpt2 or self.head_width % 2 == 0, "A rotary head must have an even size.")
        scaling = self.rope_scaling
        require(
            not scaling or (len(scaling) == 4 and min(scaling) > 0 and scaling[1] < scaling[2]),
            f"model.rope_scaling={scaling} must be a factor, a low and a higher frequency "
            "factor, and the first trained context.",
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig:
    direction: str = "QtoA"
    answer_tokens: int | None = None
    plain: bool = False
    """An imported model that never saw a separator. It continues its prompt."""
    chat_template: bool = False
    """Whether the base model's template is used, if it has one."""
    turn_end: str | None = None
    """The token that ends an answer in that template. It is set only if one is in use."""
    system: str | None = None
    opening: tuple[int, ...] = ()
    """The ids that the base model's tokenizer puts before every text."""
    step_factor: float | None = None

    def __post_init__(self) -> None:
        require_choice("--train_type", self.direction, ("QtoA", "AtoQ"))
        require_at_least(0.001, "data", self, "step_factor")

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
