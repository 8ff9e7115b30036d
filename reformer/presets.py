"""Named starting points for a run. Each lists what it changes in the defaults of the config."""

from longloom.common.base.settings import Settings
from longloom.common.training.presets import Presets
from longloom.reformer.config import FAMILY, ReformerConfig

_DEFAULT = {
    "model.width": 128,
    "model.ff_width": 512,
    "model.layers": 3,
    "model.attention": ("local", "lsh", "local"),
    "model.ngrams": 8,
    "model.ngram_rows": 65_536,
    "model.matches": (2, 3, 4, 5, 6, 8, 11, 16, 32),
    "model.unwrap": True,
    "model.heads": 4,
    "model.key_size": 32,
    "model.value_size": 32,
    "model.activation": "squared_relu",
    "model.zero_outputs": True,
    "model.positions": "rotary",
    "model.max_length": 1 << 24,
    "model.local_chunk": 32,
    "model.lsh_chunk": 32,
    "model.lsh_buckets": (32,),
    "model.lsh_shift": True,
    "model.stored_tokens": 8192,
    "data.sequence_length": 4096,
    "data.short_share": 0.85,
    "training.steps": None,
    "training.minutes": 2.5,
    "training.max_epochs": 3.0,
    "training.batch_size": 2,
    "optimizer.name": "muon",
    "optimizer.weight_decay": 0.05,
    "optimizer.clip_norm": 1.0,
    "optimizer.sparse_rate": 25.0,
    "optimizer.sparse_decay": 150.0,
    "optimizer.sparse_dropout": 0.6,
    "schedule.learning_rate": 0.02,
    "schedule.warmup_steps": 20,
}

# Without matches, LSH is the only way to far context, and it needs long rows from the start.
_LSH = {
    **_DEFAULT,
    "model.ngram_rows": 32_768,
    "model.matches": (),
    "model.unwrap": False,
    "model.lsh_buckets": (64,),
    "data.short_share": 0.0,
    "optimizer.sparse_decay": 0.0,
    "optimizer.sparse_dropout": 0.0,
}

_TINY = {
    "model.width": 32,
    "model.ff_width": 64,
    "model.layers": 2,
    "model.key_size": 16,
    "model.value_size": 16,
    "model.max_length": 4096,
    "model.axial_shape": (64, 64),
    "model.axial_widths": (8, 24),
    "model.local_chunk": 16,
    "model.lsh_chunk": 16,
    "model.lsh_buckets": (16,),
    "data.sequence_length": 256,
    "training.steps": 20,
    "training.batch_size": 4,
    "training.eval_tokens": 16_384,
    "schedule.learning_rate": 0.01,
    "schedule.warmup_steps": 2,
}

# The config's defaults have this preset's shape.
_BOOK = {
    "model.vocab_size": 320,
    "training.steps": 600,
    "optimizer.b1": 0.86,
    "optimizer.b2": 0.92,
    "schedule.learning_rate": 0.01,
    "schedule.warmup_steps": 100,
}

_BASE = {
    "model.width": 1024,
    "model.ff_width": 2048,
    "model.layers": 12,
    "model.attention": ("local", "local", "lsh", "local"),
    "model.heads": 8,
    "model.key_size": 128,
    "model.value_size": 128,
    "model.dropout": 0.2,
    "model.axial_shape": (128, 512),
    "model.axial_widths": (256, 768),
    "model.local_chunk": 128,
    "model.local_dropout": 0.2,
    "model.lsh_chunk": 256,
    "model.lsh_buckets": (512,),
    "model.lsh_rounds": 2,
    "model.lsh_dropout": 0.2,
    "schedule.factors": "constant * linear_warmup * rsqrt_decay",
    "schedule.constant": 0.03125,
    "schedule.warmup_steps": 2000,
}

_ENWIK8 = {**_BASE, "model.ff_width": 4096, "training.batch_size": 8, "training.steps": 20_000}

PRESETS = Presets(
    FAMILY,
    ReformerConfig,
    {
        "tiny": _TINY,
        "default": _DEFAULT,
        "lsh": _LSH,
        "book": _BOOK,
        "base": _BASE,
        "enwik8": _ENWIK8,
    },
    accelerated={name: {"training.batch_size": 16} for name in ("default", "lsh")},
)


def preset(name: str = "default", changes: Settings | None = None) -> ReformerConfig:
    """Returns a preset with some settings changed, such as `{"training.steps": 100}`."""
    return PRESETS.config(name, changes)
