"""Learning-rate schedules, written as Trax's factor strings."""

import dataclasses
import math
from collections.abc import Callable

from longloom.common.base.errors import require, require_choice
from longloom.common.base.settings import require_at_least, require_fraction


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScheduleConfig:
    """The rate is the product of `factors`, scaled to peak at `learning_rate` if that is set."""

    factors: str = "constant * linear_warmup * linear_decay"
    learning_rate: float | None = None
    constant: float = 0.1
    warmup_steps: int = 400
    decay_start: float = 0.3
    decay_factor: float = 0.5
    steps_per_decay: int = 20_000
    steps_per_cycle: int = 100_000
    max_rate: float = 0.01
    min_rate: float = 0.001
    decay_steps: int | None = None
    decay_after: bool = True
    spike_steps: int = 0
    spike_rate: float = 0.0

    def __post_init__(self) -> None:
        for name in self._names():
            require_choice("schedule.factors", name, _FACTORS)
        require_at_least(0, "schedule", self, "learning_rate", "warmup_steps", "decay_factor")
        require_at_least(1, "schedule", self, "steps_per_decay", "steps_per_cycle", "decay_steps")
        require_at_least(0, "schedule", self, "min_rate", "spike_steps", "spike_rate")
        require(self.max_rate > 0, f"schedule.max_rate={self.max_rate} must be positive.")
        require_fraction("schedule", self, "decay_start")
        require(self.constant > 0, f"schedule.constant={self.constant} must be positive.")

    def rate(self, step: int, progress: float) -> float:
        """Returns the rate of a step, counted from 0, when `progress` of the budget is spent."""
        value = math.prod(_FACTORS[name](self, step, progress) for name in self._names())
        if self.learning_rate is None:
            return value
        return self.learning_rate * value / self._peak(progress / max(step, 1))

    def _peak(self, progress_per_step: float) -> float:
        """The product at the end of the warm-up, by when Meliad's factors have begun to decay."""
        peak, step = 1.0, self.warmup_steps
        for name in self._names():
            progress = step * progress_per_step if name.endswith("_between") else 0.0
            peak *= _FACTORS[name](self, step, progress)
        return peak or math.inf

    def _names(self) -> list[str]:
        return [name.strip() for name in self.factors.split("*")]


def _half_cosine(fraction: float) -> float:
    return (1 + math.cos(math.pi * fraction)) / 2


def _decayed(config: ScheduleConfig, progress: float) -> float:
    return min(1.0, max(0.0, (progress - config.decay_start) / (1 - config.decay_start)))


def _elapsed(config: ScheduleConfig, step: int, progress: float, least: int = 0) -> float:
    """Returns the share of `decay_steps`, or the budget, that has passed, warm-up included."""
    reached = max(step, config.warmup_steps, least)
    return reached / config.decay_steps if config.decay_steps else progress * reached / max(step, 1)


def _between(config: ScheduleConfig, elapsed: float, shape: Callable[[float], float]) -> float:
    if elapsed > 1:
        return config.min_rate * (2 ** (1 - elapsed) if config.decay_after else 1)
    return config.min_rate + (config.max_rate - config.min_rate) * shape(elapsed)


def _spike(config: ScheduleConfig, step: int) -> float:
    steps = config.spike_steps
    return config.spike_rate * (1 - max(step, config.warmup_steps) / steps) if steps else 0.0


_FACTORS: dict[str, Callable[[ScheduleConfig, int, float], float]] = {
    "constant": lambda c, step, _: c.constant,
    "linear_warmup": lambda c, step, _: min(1.0, step / c.warmup_steps) if c.warmup_steps else 1.0,
    "counted_warmup": lambda c, step, _: min(1.0, (step + 1) / max(c.warmup_steps, 1)),
    "rsqrt_decay": lambda c, step, _: max(step, c.warmup_steps, 1) ** -0.5,
    "rsqrt_normalized_decay": lambda c, step, _: math.sqrt(
        max(c.warmup_steps, 1) / max(step, c.warmup_steps, 1)
    ),
    "rsqrt_ceiling": lambda c, step, _: (
        min(1.0, step**-0.5 / (c.learning_rate or c.constant)) if step > c.warmup_steps else 1.0
    ),
    "decay_every": lambda c, step, _: c.decay_factor ** (step // c.steps_per_decay),
    "cosine_decay": lambda c, step, _: _half_cosine(
        max(0, step - c.warmup_steps) / c.steps_per_cycle % 1
    ),
    # Trax has no factor that knows when training ends. These two reach zero there.
    "linear_decay": lambda c, _, progress: 1 - _decayed(c, progress),
    "cosine_to_zero": lambda c, _, progress: _half_cosine(_decayed(c, progress)),
    # Meliad's, which give the rate itself.
    "max_rate": lambda c, *_: c.max_rate,
    "cosine_between": lambda c, step, progress: max(
        _between(c, _elapsed(c, step, progress), _half_cosine), _spike(c, step)
    ),
    "linear_between": lambda c, *at: _between(c, _elapsed(c, *at), lambda elapsed: 1 - elapsed),
    "exponential_between": lambda c, *at: (
        c.max_rate * (c.min_rate / c.max_rate) ** _elapsed(c, *at)
    ),
    "rsqrt_between": lambda c, step, progress: min(
        c.max_rate, c.min_rate / math.sqrt(_elapsed(c, step, progress, least=100) or 1e-30)
    ),
    "rsqrt_capped": lambda c, step, _: min(c.max_rate, max(step, c.warmup_steps, 100) ** -0.5),
}
