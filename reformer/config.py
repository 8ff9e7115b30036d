"""The settings of a Reformer and of its training. docs/reformer.md describes each one."""

import dataclasses
import math

from longloom.common.base.errors import require, require_choice
from longloom.common.base.settings import require_at_least, require_fraction
from longloom.common.nn.inputs import InputConfig
from longloom.common.nn.layers import ACTIVATIONS
from longloom.common.training.config import RunConfig
from longloom.datasets.text.rows import PACKINGS

FAMILY = "reformer"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig(InputConfig):
    width: int = 256
    ff_width: int = 512
    layers: int = 6
    attention: tuple[str, ...] = ("local", "lsh")
    heads: int = 2
    key_size: int = 64
    value_size: int = 64
    activation: str = "relu"
    norm_epsilon: float = 1e-6
    dropout: float = 0.0
    zero_outputs: bool = False

    positions: str = "axial"
    max_length: int = 65_536
    axial_shape: tuple[int, ...] = (256, 256)
    axial_widths: tuple[int, ...] = (64, 192)

    local_chunk: int = 64
    local_dropout: float = 0.0
    local_shared_qk: bool = False

    lsh_mode: str = "strict"
    lsh_chunk: int = 64
    lsh_buckets: tuple[int, ...] = (32, 64)
    lsh_rounds: int = 1
    lsh_dropout: float = 0.0
    lsh_shift: bool = False

    # These two trade memory for speed and leave the result alone.
    block_tokens: int = 1024
    stored_tokens: int = 0

    def __post_init__(self) -> None:
        sizes = "width ff_width layers heads key_size value_size max_length block_tokens"
        require_at_least(1, "model", self, *sizes.split(), "local_chunk", "lsh_chunk", "lsh_rounds")
        require_at_least(2, "model", self, "vocab_size")
        require_at_least(0, "model", self, "norm_epsilon", "stored_tokens")
        require_fraction("model", self, "dropout", "local_dropout", "lsh_dropout")
        require_choice("model.activation", self.activation, ACTIVATIONS)
        self.check_inputs()
        self._check_attention()
        self._check_positions()

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kind of attention in each layer."""
        return self.attention * (self.layers // len(self.attention))

    @property
    def bucket_count(self) -> int:
        return math.prod(self.lsh_buckets)

    @property
    def position_limit(self) -> int:
        if self.positions == "axial":
            return min(self.max_length, math.prod(self.axial_shape))
        return self.max_length

    def require_fits(self, length: int, what: str) -> None:
        table = f" and model.axial_shape={self.axial_shape}" if self.positions == "axial" else ""
        require(
            length <= self.position_limit,
            f"{what} is {length} tokens, past the position table of {self.position_limit} "
            f"(model.max_length={self.max_length}{table}).",
        )

    def _check_attention(self) -> None:
        for kind in self.attention:
            require_choice("model.attention", kind, ("local", "lsh"))
        require(
            self.attention and self.layers % len(self.attention) == 0,
            f"model.attention has {len(self.attention)} entries, which must divide "
            f"model.layers={self.layers}. Change one of them: model.attention is {self.attention}.",
        )
        require_choice("model.lsh_mode", self.lsh_mode, ("strict", "trax"))
        require(
            self.lsh_buckets and all(n > 0 and n % 2 == 0 for n in self.lsh_buckets),
            f"model.lsh_buckets={self.lsh_buckets} must be positive even numbers.",
        )
        require(
            self.lsh_rounds * ((self.bucket_count + 1) * self.lsh_chunk + 2 * self.max_length)
            < 2**31,
            f"model.lsh_buckets={self.lsh_buckets} and model.max_length={self.max_length} are too "
            f"large for 32 bits with {self.lsh_rounds} rounds of chunks of {self.lsh_chunk}.",
        )

    def _check_positions(self) -> None:
        require_choice("model.positions", self.positions, ("axial", "learned", "rotary"))
        if self.positions == "axial":
            require(
                len(self.axial_shape) == len(self.axial_widths)
                and all(n > 0 for n in self.axial_shape + self.axial_widths),
                f"model.axial_shape={self.axial_shape} and model.axial_widths={self.axial_widths} "
                "must be equally many positive numbers.",
            )
            require(
                sum(self.axial_widths) == self.width,
                f"model.axial_widths={self.axial_widths} must add up to model.width={self.width}.",
            )
        require(
            self.positions != "rotary" or self.key_size % 2 == 0,
            f"model.key_size={self.key_size} must be even with rotary positions.",
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig:
    """For the first `short_share` of training, `short_rows` short rows stand in for each row."""

    sequence_length: int = 65_536
    packing: str = "packed"
    short_share: float = 0.0
    short_length: int = 256
    short_rows: int = 8

    def __post_init__(self) -> None:
        require_at_least(2, "data", self, "sequence_length", "short_length")
        require_at_least(1, "data", self, "short_rows")
        require_fraction("data", self, "short_share")
        require_choice("data.packing", self.packing, PACKINGS)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReformerConfig(RunConfig):
    model: ModelConfig = ModelConfig()
    data: DataConfig = DataConfig()

    def __post_init__(self) -> None:
        self.model.require_fits(self.data.sequence_length, "--sequence_length")
