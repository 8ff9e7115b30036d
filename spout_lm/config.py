"""The settings of a GPTSAN run. docs/spout_lm.md describes each."""

import dataclasses

from longloom.common.base.errors import require, require_choice
from longloom.common.base.settings import require_at_least, require_fraction
from longloom.common.training.config import RunConfig
from longloom.datasets.gptsan.layout import Layout

FAMILY = "spout_lm"
SPOUTS = ("none", "uniform", "stateless_uniform", "onehot", "half_onehot")
AUTO = "auto"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    vocab_size: int = 8
    context: int | None = None
    """Positions. A new run without it takes the length of its records."""
    width: int = 1024
    heads: int = 16
    switch_layers: int = 10
    ext_layers: int = 0
    experts: int = 16
    expert_width: int | None = None
    ext_width: int | None = None
    epsilon: float = 1e-5
    spout: str = "none"
    spout_size: int = 128
    released_prefix: bool = False
    released_positions: bool = False
    capacity_factor: float = 1.25
    jitter: float = 0.01
    balance_loss: float = 0.01
    z_loss: float = 1e-4
    scaled_init: bool = False

    def __post_init__(self) -> None:
        sizes = ("width", "heads", "experts", "expert_width", "ext_width", "spout_size")
        require_at_least(1, "model", self, *sizes)
        require_at_least(0, "model", self, "switch_layers", "ext_layers", "epsilon")
        require_at_least(0, "model", self, "capacity_factor", "balance_loss", "z_loss")
        require_at_least(4, "model", self, "context")
        require_at_least(8, "model", self, "vocab_size")
        require_fraction("model", self, "jitter")
        require_choice("--spout_vector", self.spout, (*SPOUTS, AUTO))
        require(self.layers, "model.switch_layers and model.ext_layers cannot both be 0.")
        require(
            self.width % self.heads == 0,
            f"model.heads={self.heads} must divide model.width={self.width}.",
        )
        require(
            self.spout != "half_onehot" or self.spout_size > 1,
            "half_onehot needs a model.spout_size of at least 2.",
        )

    @property
    def layers(self) -> int:
        return self.switch_layers + self.ext_layers

    @property
    def positions(self) -> int:
        return self.context or Layout.length

    @property
    def hidden_widths(self) -> tuple[int, int]:
        """Of an expert, and of an ext layer."""
        return self.expert_width or 8 * self.width, self.ext_width or 4 * self.width

    def capacity(self, length: int) -> int:
        """The tokens of one row that an expert takes in training."""
        return min(length, max(4, int(length * self.capacity_factor / self.experts)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpoutConfig(RunConfig):
    model: ModelConfig = ModelConfig()
    data: Layout = Layout()  # noqa: RUF009
    """How raw text is cut. Stored records bring their own."""
    any_length: bool = True
    """Whether stored records may have another length than `data.length`."""
    classes: tuple[str, ...] = ()
    frozen: tuple[str, ...] = ()
    """TensorFlow's names of the parameters that are not trained."""
