"""Named starting points for a run."""

from longloom.common.base.settings import Settings
from longloom.common.training.config import without_step_factor
from longloom.common.training.presets import Presets
from longloom.tagger.config import FAMILY, TaggerConfig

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

_FULL = {
    **_DEFAULT,
    "model.layers": 3,
    "model.lemmas": True,
    "model.parser": True,
    "model.tokenizer": True,
    "model.dropout": 0.3,
    "data.step_factor": 300,
    "training.evaluations": 8,
    "training.patience": None,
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


PRESETS = Presets(
    FAMILY,
    TaggerConfig,
    {
        "tiny": _TINY,
        "default": _DEFAULT,
        "full": _FULL,
        "reference": _REFERENCE,
    },
    without_step_factor,
)


def preset(name: str = "default", changes: Settings | None = None) -> TaggerConfig:
    """Returns a preset with some settings changed, such as `{"training.steps": 100}`."""
    return PRESETS.config(name, changes)
