"""What a model folder hands to the training loop, and the settings that all trainers share."""

import abc
import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from jax.sharding import Mesh
from jaxtyping import Array

from longloom.common.base.errors import require, require_choice
from longloom.common.base.settings import override, require_at_least
from longloom.common.base.shard import Shard
from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.common.nn.rngs import RowRngs
from longloom.common.training.optimizers import OptimizerConfig
from longloom.common.training.schedules import ScheduleConfig

BUDGETS = ("training.steps", "training.minutes")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The budget is `steps` or `minutes`. docs/training.md describes each field."""

    steps: int | None = None
    minutes: float | None = None
    batch_size: int = 1
    accumulate: int = 1
    seed: int = 0
    eval_every: int | None = None
    evaluations: int = 4
    eval_tokens: int = 131_072
    patience: int | None = None
    save_every: int | None = None
    keep_last: int = 2
    keep_hours: float | None = None
    profile: bool = False

    def __post_init__(self) -> None:
        counts = ("steps", "batch_size", "accumulate", "eval_every", "eval_tokens", "save_every")
        require_at_least(1, "training", self, *counts, "keep_last", "evaluations", "patience")
        require_at_least(1e-6, "training", self, "keep_hours")
        require(0 <= self.seed < 2**31, f"training.seed={self.seed} must be from 0 to 2**31 - 1.")
        require(
            (self.steps is None) != (self.minutes is None),
            "Give one budget: --steps or --minutes (training.steps or training.minutes).",
        )
        require(
            self.minutes is None or self.minutes > 0,
            f"training.minutes={self.minutes} must be positive.",
        )
        require(
            self.batch_size % self.accumulate == 0,
            f"--accumulate {self.accumulate} must divide --batch_size {self.batch_size}: "
            "it splits the rows of a batch into several passes.",
        )

    def progress(self, step: int, seconds: float) -> float:
        """Returns the share of the budget that is spent."""
        return step / self.steps if self.steps else seconds / (60 * (self.minutes or 0))


def with_implied(changes: Mapping[str, Any]) -> dict[str, Any]:
    """A budget of one kind clears that of the other, and a new batch size takes one pass."""
    implied: dict[str, Any] = {}
    if any(changes.get(name) is not None for name in BUDGETS):
        implied |= dict.fromkeys(BUDGETS)
    if "training.batch_size" in changes:
        implied["training.accumulate"] = 1
    return implied | dict(changes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    """A model folder extends this with its `model` and `data`."""

    training: TrainingConfig = TrainingConfig(steps=1000)
    optimizer: OptimizerConfig = OptimizerConfig()  # noqa: RUF009
    schedule: ScheduleConfig = ScheduleConfig()  # noqa: RUF009


Config = TypeVar("Config", bound=RunConfig)


def from_preset(
    defaults: Config,
    presets: Mapping[str, Mapping[str, Any]],
    name: str,
    changes: Mapping[str, Any] | None,
) -> Config:
    require_choice("--preset", name, presets)
    return override(defaults, {**presets[name], **with_implied(changes or {})})


class Phase(NamedTuple):
    """A stretch of training, until the next one starts. Each shape of batch is compiled once."""

    start: float
    """The share of the budget that is spent when it starts."""
    length: int
    read: Callable[[int, Shard], Any]
    """Returns a share of a step's batch: arrays whose first axis is rows."""


class LossSum(NamedTuple):
    """Sums, not means, so that devices and passes with unequal counts add up rightly."""

    loss: Array
    tokens: Array
    more: Mapping[str, Array] = {}
    """Whatever else `Task.metrics` needs."""


# Takes parameters and their step. Returns figures, `loss` among them, and texts for TensorBoard.
Evaluator = Callable[[Parameters, int], dict[str, Any]]


class Task(abc.ABC):
    family: str
    config: RunConfig
    abstract_model: AbstractModel[Any]
    phases: Sequence[Phase]
    fingerprints: dict[str, str]
    """Whatever else must stay the same for a run to resume: data and tokenizer."""
    frozen: Collection[str] = ()
    """The parameters that get no gradient and no optimizer state."""
    undecayed: Collection[str] = ()
    """The parameters that weight decay spares, even under `optimizer.decay_all`."""
    tied: Collection[str] = ()
    """The look-up tables that also make the logits."""
    free_settings: Sequence[str] = ()
    """Settings of its own that leave the result alone, and so may change when a run resumes."""
    memory_advice: str = "Lower --batch_size, or raise --accumulate."

    def first_parameters(self) -> Parameters:
        """Returns the pretrained weights of a new run. The others are drawn at random."""
        return {}

    def initial_carried(self) -> Any:
        """Returns what one step hands to the next: arrays whose first axis is rows, or None."""
        return None

    def metrics(self, loss: float, tokens: int, more: Mapping[str, Any]) -> dict[str, float]:
        """Returns figures of its own to log for a step."""
        return {}

    def error(self, dev: Mapping[str, float]) -> float:
        """Returns the figure that is lowest for the best checkpoint."""
        return dev["loss"]

    @abc.abstractmethod
    def loss(
        self, parameters: Parameters, carried: Any, batch: Any, rngs: RowRngs
    ) -> tuple[LossSum, Any]:
        """Returns the loss of some rows, and what they carry into the next step."""

    @abc.abstractmethod
    def evaluator(self, mesh: Mesh) -> Evaluator:
        """Returns the evaluation on held-out data."""

    @abc.abstractmethod
    def save_assets(self, folder: Path) -> None:
        """Writes what a run folder needs besides weights, such as the tokenizer."""
