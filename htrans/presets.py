"""Named starting points for a run. Each lists what it changes in the defaults of the config."""

from longloom.common.base.settings import Settings
from longloom.common.training.presets import Presets
from longloom.htrans.config import FAMILY, QUIRKS, HtransConfig

_SMALL = {
    "model.width": 128,
    "model.ff_width": 512,
    "model.layers": 3,
    "model.heads": 4,
    "model.head_size": 32,
    "model.activation": "squared_relu",
    "model.ngrams": 4,
    "model.tied_output": False,
    "model.zero_outputs": True,
    "model.attention_scale": 6.0,
    "model.unrolled_windows": 0,
    "model.quirks": ("no_self",),
    "training.steps": None,
    "training.minutes": 2.5,
    "training.max_epochs": 3.0,
    "optimizer.name": "muon",
    "optimizer.weight_decay": 0.05,
    "optimizer.clip_norm": 1.0,
    "schedule.learning_rate": 0.02,
    "schedule.warmup_steps": 20,
}

# Matches are its far context. A piece of a book keeps them, so it trains on shuffled pieces.
_DEFAULT = {
    **_SMALL,
    "model.width": 192,
    "model.ff_width": 576,
    "model.layers": 2,
    "model.ngrams": 8,
    "model.ngram_rows": 65_536,
    "model.matches": (2, 3, 4, 5, 6, 8, 11, 16, 32),
    "model.unwrap": True,
    "model.segment": 256,
    "model.window": 64,
    "data.piece_tokens": 2048,
    "training.batch_size": 16,
    "training.accumulate": 2,  # A pass then fits a CPU's cache better.
    "optimizer.sparse_rate": 25.0,
    "optimizer.sparse_decay": 150.0,
    "optimizer.sparse_dropout": 0.6,
}

_XL = {**_SMALL, "model.segment": 512, "model.window": 128, "training.batch_size": 8}

_MEMORIZING = {
    **_XL,
    "model.layers": 2,
    "model.memory_layers": (-1,),
    "model.memory_size": 2048,  # On a CPU, a longer search costs more steps than it is worth.
    "model.neighbors": 4,
    "model.memory_shift": True,
    "model.memory_threshold": 0.8,
    # A token is in the memory once its window ends, so a short window lets it be copied sooner.
    "model.stack_window": -1,
    "model.window": 64,
}

_RECURRENT = {**_XL, "model.recurrent_layers": (-2,), "model.states": 64}

_TINY = {
    **_SMALL,
    "model.width": 32,
    "model.ff_width": 64,
    "model.layers": 2,
    "model.heads": 2,
    "model.head_size": 16,
    "model.ngrams": 0,
    "model.segment": 128,
    "model.window": 32,
    "model.memory_size": 1024,
    "model.neighbors": 8,
    "model.states": 16,
    "training.steps": 20,
    "training.minutes": None,
    "training.max_epochs": None,
    "training.batch_size": 4,
    "training.eval_tokens": 16_384,
    "optimizer.name": "adamw",
    "schedule.learning_rate": 0.01,
    "schedule.warmup_steps": 2,
}

# What Meliad does without being told to. Its gin files give the rest.
_MELIAD = {
    "model.quirks": QUIRKS,
    "model.layout": "dual",
    "model.feedback": True,
    "training.seed": 42,
    "optimizer.epsilon": 1e-8,
    "optimizer.decay_all": True,
}


def _implied(changes: Settings) -> Settings:
    """Shifted keys must be normalized."""
    is_normalized = changes.get("model.normalize_keys", True)
    return changes if is_normalized else {"model.memory_shift": False, **changes}


PRESETS = Presets(
    FAMILY,
    HtransConfig,
    {
        "tiny": _TINY,
        "default": _DEFAULT,
        "xl": _XL,
        "memorizing": _MEMORIZING,
        "recurrent": _RECURRENT,
        "meliad": _MELIAD,
    },
    _implied,
    accelerated={
        "default": {"training.batch_size": 128, "training.accumulate": 1},
        **{name: {"training.batch_size": 64} for name in ("xl", "memorizing", "recurrent")},
    },
)


def preset(name: str = "default", changes: Settings | None = None) -> HtransConfig:
    """Returns a preset with some settings changed, such as `{"training.steps": 100}`."""
    return PRESETS.config(name, changes)
