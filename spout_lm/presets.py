"""Named starting points for a run. Each lists what it changes in the defaults of the config."""

from longloom.common.base.settings import Settings
from longloom.common.training.presets import Presets
from longloom.spout_lm.config import AUTO, FAMILY, SpoutConfig

_DEFAULT = {
    "model.width": 128,
    "model.heads": 4,
    "model.switch_layers": 3,
    "model.experts": 8,
    "model.expert_width": 256,
    "model.spout": AUTO,
    "model.scaled_init": True,
    "data.length": 256,
    "training.steps": None,
    "training.minutes": 2.5,
    "training.max_epochs": 16.0,
    "training.batch_size": 8,
    "training.eval_tokens": 32_768,
    "optimizer.name": "muon",
    "optimizer.weight_decay": 0.05,
    "optimizer.clip_norm": 1.0,
    "optimizer.table_rate": 1.5,
    "optimizer.other_rate": 0.3,
    "schedule.learning_rate": 0.01,
    "schedule.warmup_steps": 20,
}

_TINY = {
    **_DEFAULT,
    "model.width": 32,
    "model.heads": 2,
    "model.switch_layers": 2,
    "model.experts": 4,
    "model.expert_width": 64,
    "model.spout_size": 16,
    "data.length": 64,
    "training.steps": 20,
    "training.minutes": None,
    "training.max_epochs": None,
    "training.batch_size": 4,
    "training.eval_tokens": 4096,
    "optimizer.name": "adamw",
    "schedule.warmup_steps": 2,
}

_GPTSAN = {
    "model.vocab_size": 36_000,
    "model.context": 1280,
    "model.spout": "uniform",
    "training.steps": 2**31 - 1,  # Until it is interrupted.
    "training.batch_size": 16,
    "training.eval_every": 10_000,
    "training.save_every": 10_000,
    "training.keep_last": 12,
    "training.keep_hours": 1.0,
    "optimizer.name": "uncorrected_adam",
    "optimizer.b2": 0.999,
    "optimizer.epsilon": 1e-8,
    "optimizer.weight_decay": 0.01,
    "optimizer.decay_all": True,
    "schedule.factors": "constant * linear_warmup * rsqrt_ceiling",
    "schedule.learning_rate": 1e-4,
    "schedule.warmup_steps": 2000,
}


def _implied(changes: Settings) -> Settings:
    return {"any_length": False, **changes} if "data.length" in changes else changes


PRESETS = Presets(
    FAMILY,
    SpoutConfig,
    {"tiny": _TINY, "default": _DEFAULT, "gptsan": _GPTSAN},
    _implied,
    accelerated={"default": {"training.batch_size": 64}},
)


def preset(name: str = "default", changes: Settings | None = None) -> SpoutConfig:
    """Returns a preset with some settings changed, such as `{"training.steps": 100}`."""
    return PRESETS.config(name, changes)
