"""The settings of an htrans model and of its data. docs/htrans.md describes each one."""

import dataclasses

from longloom.common.base.errors import require, require_choice
from longloom.common.base.settings import require_at_least, require_fraction
from longloom.common.nn.inputs import InputConfig
from longloom.common.nn.layers import ACTIVATIONS
from longloom.common.training.config import RunConfig

FAMILY = "htrans"
QUIRKS = (
    "unmasked_empty",
    "no_self",
    "vocab_scale",
    "no_start_token",
    "unscored_first",
    "rotated_memory",
)
DROPOUT_PLACES = ("pre_attention", "post_attention", "pre_feed_forward", "post_feed_forward")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig(InputConfig):
    width: int = 512
    ff_width: int = 2048
    layers: int = 12
    heads: int = 8
    head_size: int = 128
    activation: str = "relu"
    norm_epsilon: float = 1e-6
    final_norm: bool = True
    final_mlp_width: int = 0
    tied_output: bool = True
    embedding_deviation: float = 1.0
    zero_outputs: bool = False
    quirks: tuple[str, ...] = ()

    segment: int = 512
    window: int = 512
    cache: bool = True
    stack_window: int = 0
    unrolled_windows: int = -1
    relative_positions: str | None = "t5"
    absolute_positions: bool = False
    normalize_keys: bool = True
    attention_scale: float = 1.0

    dropout: float = 0.0
    dropout_places: tuple[str, ...] = ("pre_attention", "post_feed_forward")
    attention_dropout: float = 0.0
    final_dropout: float = 0.0

    memory_layers: tuple[int, ...] = ()
    memory_size: int = 8192
    neighbors: int = 32
    retrieval: str = "grouped"
    memory_reset: bool = True
    memory_shift: bool = False
    memory_threshold: float | None = None

    recurrent_layers: tuple[int, ...] = ()
    states: int = 512
    gate: str = "bias"
    layout: str = "skip"
    feedback: bool = False

    def __post_init__(self) -> None:
        sizes = "width ff_width layers heads head_size window"
        require_at_least(1, "model", self, *sizes.split())
        require_at_least(2, "model", self, "vocab_size", "segment")
        require_at_least(0, "model", self, "norm_epsilon", "final_mlp_width")
        require_at_least(-1, "model", self, "stack_window")
        require_fraction("model", self, "dropout", "attention_dropout", "final_dropout")
        require_choice("model.activation", self.activation, ACTIVATIONS)
        for quirk in self.quirks:
            require_choice("model.quirks", quirk, QUIRKS)
        for place in self.dropout_places:
            require_choice("model.dropout_places", place, DROPOUT_PLACES)
        for name in ("memory_layers", "recurrent_layers"):
            require(
                all(-self.layers <= i < self.layers for i in getattr(self, name)),
                f"model.{name}={getattr(self, name)} is outside model.layers={self.layers}.",
            )
        self.check_inputs()
        self._check_windows()
        self._check_positions()
        if self.memory_layers:
            self._check_memory()
        if self.recurrent_layers:
            require_at_least(1, "model", self, "states")
            require_choice("model.gate", self.gate, ("bias", "lstm", "full"))
            require_choice("model.layout", self.layout, ("skip", "single", "dual"))

    @property
    def stretch(self) -> int:
        """The tokens that pass through the stack together, and enter the memory together."""
        if self.stack_window == -1:
            return self.window
        return min(self.stack_window or self.segment, self.segment)

    @property
    def feedback_layer(self) -> int | None:
        """The layer whose state the others read. Feedback needs a stack window."""
        if self.feedback and self.stack_window and self.recurrent_layers:
            return max(i % self.layers for i in self.recurrent_layers)
        return None

    def has_memory(self, layer: int) -> bool:
        return bool({layer, layer - self.layers} & set(self.memory_layers))

    def is_recurrent(self, layer: int) -> bool:
        return bool({layer, layer - self.layers} & set(self.recurrent_layers))

    def scans(self, length: int) -> bool:
        return 0 <= self.unrolled_windows < length // self.window

    def _check_windows(self) -> None:
        require(
            self.segment % self.window == 0,
            f"model.window={self.window} must divide model.segment={self.segment} "
            "(--sequence_length).",
        )
        require(
            self.segment % self.stretch == 0 and self.stretch % self.window == 0,
            f"model.stack_window={self.stack_window} must divide model.segment={self.segment}, "
            f"and be a multiple of model.window={self.window}.",
        )
        require(
            self.cache or self.segment == self.window,
            f"Without model.cache, model.segment={self.segment} must equal "
            f"model.window={self.window}.",
        )

    def _check_positions(self) -> None:
        if self.relative_positions is not None:
            kinds = ("t5", "fourier", "rotary")
            require_choice("model.relative_positions", self.relative_positions, kinds)
        require(
            self.relative_positions != "rotary" or self.head_size % 2 == 0,
            f"model.head_size={self.head_size} must be even with rotary positions.",
        )
        require(
            not self.absolute_positions or self.width % 2 == 0,
            f"model.width={self.width} must be even with absolute positions.",
        )

    def _check_memory(self) -> None:
        require_at_least(1, "model", self, "memory_size", "neighbors")
        require(
            self.normalize_keys or not self.memory_shift,
            "model.memory_shift needs model.normalize_keys.",
        )
        require(
            -1 <= (self.memory_threshold or 0) <= 1,
            f"model.memory_threshold={self.memory_threshold} must be from -1 to 1: a cosine.",
        )
        require_choice("model.retrieval", self.retrieval, ("exact", "grouped"))
        require(
            self.memory_size % self.stretch == 0 and self.memory_size % self.neighbors == 0,
            f"model.memory_size={self.memory_size} must be a multiple of the {self.stretch} tokens "
            f"written at a time, and of model.neighbors={self.neighbors}.",
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig:
    dataset: str = "synthetic"
    train_split: str = "train"
    test_split: str = "test"
    piece_tokens: int | None = None
    loss_from: tuple[int, ...] = ()
    loss_through: tuple[int, ...] = ()
    loss_splits: tuple[str, ...] = ("all",)
    sample_every: int | None = None
    input_every: int | None = None
    sample_temperature: float = 1.0

    def __post_init__(self) -> None:
        require_at_least(2, "data", self, "piece_tokens")
        require_at_least(0, "data", self, "sample_every", "input_every", "sample_temperature")
        require(
            not (self.piece_tokens and (self.loss_from or self.loss_through)),
            "Loss markers need whole documents. Set data.piece_tokens=None.",
        )

    def markers(self, split: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
        applies = {"all", split} & set(self.loss_splits)
        return (self.loss_from, self.loss_through) if applies else ((), ())


@dataclasses.dataclass(frozen=True, kw_only=True)
class HtransConfig(RunConfig):
    model: ModelConfig = ModelConfig()
    data: DataConfig = DataConfig()
