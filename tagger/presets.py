"""Named starting points for a run."""

from collections.abc import Mapping
from typing import Any

from longloom.common.training.task import BUDGETS, from_preset
from longloom.tagger.config import TaggerConfig

_DEFAULT = {
    "data.step_factor": 200,
    "training.batch_size": 16,
    "training.evaluations": 20,
    "training.patience": 8,
    "optimizer.b2": 0.95,
    "optimizer.epsilon": 1e-8,
    "optimizer.weight_decay": 0.05,
    "optimizer.clip_norm": 2.0,
    "schedule.factors": "constant * counted_warmup * linear_decay",
    "schedule.learning_rate": 5e-3,
    "schedule.warmup_steps": 50,
    "schedule.decay_start": 0.1,
}

_TINY = {
    **_DEFAULT,
    "model.width": 32,
    "model.layers": 1,
    "model.embedding": 16,
    "model.filters": 16,
    "data.step_factor": None,
    "training.steps": 40,
    "training.batch_size": 8,
    "training.evaluations": 4,
    "schedule.learning_rate": 0.02,
    "schedule.warmup_steps": 2,
}

_REFERENCE = {
    "model.context": "transformer",
    "model.width": 512,
    "model.layers": 6,
    "model.spelling": False,
    "model.dropout": 0.3,
    "model.label_smoothing": 0.0,
    "data.row_words": 8,
    "data.packed": False,
    "training.steps": 75_000,
    "training.batch_size": 64,
    "training.eval_every": 100,
    "training.patience": 100,
    "optimizer.weight_decay": 0.1,
    "optimizer.decay_all": True,
    "schedule.factors": "constant * linear_warmup * rsqrt_decay",
    "schedule.constant": 0.05,
    "schedule.warmup_steps": 8000,
}

PRESETS: dict[str, Mapping[str, Any]] = {
    "tiny": _TINY,
    "default": _DEFAULT,
    "reference": _REFERENCE,
}


def preset(name: str = "default", changes: Mapping[str, Any] | None = None) -> TaggerConfig:
    """Returns a preset with some settings changed, such as `{"training.steps": 100}`."""
    changes = dict(changes or {})
    if any(changes.get(budget) is not None for budget in BUDGETS):
        changes["data.step_factor"] = None
    return from_preset(TaggerConfig(), PRESETS, name, changes)
