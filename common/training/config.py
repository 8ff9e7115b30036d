"""The settings that all trainers share."""

import dataclasses
from typing import Any, TypeVar

from longloom.common.base.errors import require
from longloom.common.base.settings import Settings, require_at_least
from longloom.common.training.optimizers import OptimizerConfig
from longloom.common.training.schedules import ScheduleConfig

BUDGETS = ("training.steps", "training.minutes")
FREE_SETTINGS = (
    *BUDGETS,
    "training.max_epochs",
    "training.accumulate",
    "training.eval_every",
    "training.evaluations",
    "training.patience",
    "training.profile",
    "training.save_every",
    "training.keep_last",
    "training.keep_hours",
)
"""These may change when a run resumes, and have no part in the name of its folder."""
TOLERATED_SETTINGS = ("optimizer.loss_scaling",)
"""These may change too, but released versions have put them into the names of folders."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The budget is `steps` or `minutes`. docs/training.md describes each field."""

    steps: int | None = None
    minutes: float | None = None
    max_epochs: float | None = None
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
        require_at_least(1e-6, "training", self, "keep_hours", "max_epochs")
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


def with_implied(changes: Settings) -> dict[str, Any]:
    """A budget that is given is the only one, and a new batch size takes one pass."""
    implied: dict[str, Any] = {}
    if any(changes.get(name) is not None for name in BUDGETS):
        implied |= dict.fromkeys([*BUDGETS, "training.max_epochs"])
    if "training.batch_size" in changes:
        implied["training.accumulate"] = 1
    return implied | dict(changes)


def without_step_factor(changes: Settings) -> Settings:
    """A budget that is given replaces one that follows from the size of the data."""
    has_budget = any(changes.get(name) is not None for name in BUDGETS)
    return {**changes, "data.step_factor": None} if has_budget else changes


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    """A model folder extends this with its `model` and `data`."""

    training: TrainingConfig = TrainingConfig(steps=1000)
    optimizer: OptimizerConfig = OptimizerConfig()  # noqa: RUF009
    schedule: ScheduleConfig = ScheduleConfig()  # noqa: RUF009


Config = TypeVar("Config", bound=RunConfig)
