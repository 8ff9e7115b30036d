"""Named starting points for a run. A base model's own sizes replace those given here."""

from typing import Any

from longloom.common.base.settings import Settings
from longloom.common.training.config import without_step_factor
from longloom.common.training.presets import Presets
from longloom.gpt2_qa.config import FAMILY, Gpt2Config

_FINE_TUNE = {
    "data.chat_template": True,
    "training.steps": 1000,
    "training.batch_size": 8,
    "training.eval_tokens": 8192,
    "optimizer.b2": 0.99,
    "optimizer.epsilon": 1e-8,
    "optimizer.weight_decay": 0.01,
    "optimizer.clip_norm": 1.0,
    "schedule.factors": "constant * counted_warmup * linear_decay",
    "schedule.learning_rate": 2e-4,
    "schedule.warmup_steps": 20,
    "schedule.decay_start": 0.1,
}

_DEFAULT = {
    **_FINE_TUNE,
    "model.width": 128,
    "model.heads": 4,
    "model.layers": 4,
    "training.steps": 500,
    "training.batch_size": 32,
    "optimizer.name": "muon",
    "schedule.learning_rate": 0.01,
    "schedule.decay_start": 0.3,
}

_TINY = {
    **_DEFAULT,
    "model.width": 32,
    "model.heads": 2,
    "model.layers": 2,
    "training.steps": 20,
    "training.batch_size": 8,
    "optimizer.name": "adamw",
    "schedule.warmup_steps": 2,
}

_ORIGINAL = {
    "training.steps": 2**31 - 1,  # Until it is interrupted.
    "training.eval_every": 10_000,
    "training.save_every": 10_000,
    "training.eval_tokens": 8192,
    "optimizer.name": "adam",
    "optimizer.b2": 0.99,
    "optimizer.epsilon": 1e-7,
    "optimizer.momentum": 0.0,
    "schedule.factors": "constant * counted_warmup",
    "schedule.learning_rate": 3e-6,
    "schedule.warmup_steps": 0,
}


def _size(width: int, layers: int) -> dict[str, Any]:
    sizes = {"vocab_size": 20_573, "width": width, "heads": width // 64, "layers": layers}
    return _FINE_TUNE | {f"model.{name}": size for name, size in sizes.items()}


PRESETS = Presets(
    FAMILY,
    Gpt2Config,
    {
        "tiny": _TINY,
        "default": _DEFAULT,
        "fine_tune": {**_FINE_TUNE, "data.step_factor": 40},
        "lora": {
            **_FINE_TUNE,
            "data.step_factor": 40,
            "model.lora_rank": 8,
            "schedule.learning_rate": 1e-3,
        },
        "original": _ORIGINAL,
        "small": _size(768, 12),
        "medium": _size(1024, 24),
        "large": _size(1280, 36),
    },
    without_step_factor,
)


def preset(name: str = "default", changes: Settings | None = None) -> Gpt2Config:
    """Returns a preset with some settings changed, such as `{"training.steps": 100}`."""
    return PRESETS.config(name, changes)
