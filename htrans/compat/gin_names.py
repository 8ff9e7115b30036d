"""Translates Meliad's gin bindings into our settings."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from longloom.common.base import settings
from longloom.common.base.bindings import Binding, Dialect
from longloom.common.base.errors import require, require_choice, suggestion
from longloom.htrans.config import DROPOUT_PLACES, HtransConfig

_RENAMED = {
    "TransformerTaskConfig.dataset_name": "data.dataset",
    "TransformerTaskConfig.train_split": "data.train_split",
    "TransformerTaskConfig.test_split": "data.test_split",
    "TransformerTaskConfig.sequence_length": "model.segment",
    "TransformerTaskConfig.vocab_size": "model.vocab_size",
    "DecoderStack.num_layers": "model.layers",
    "DecoderStack.embedding_size": "model.width",
    "DecoderStack.embedding_stddev": "model.embedding_deviation",
    "DecoderStack.dstack_window_length": "model.stack_window",
    "DecoderStack.use_absolute_positions": "model.absolute_positions",
    "DecoderStack.use_final_layernorm": "model.final_norm",
    "DecoderStack.final_dropout_rate": "model.final_dropout",
    "DecoderStack.recurrent_layer_indices": "model.recurrent_layers",
    "DecoderStack.feedback_recurrence": "model.feedback",
    "DecoderStack.memory_layer_indices": "model.memory_layers",
    "TransformerLayer.num_heads": "model.heads",
    "TransformerLayer.head_size": "model.head_size",
    "TransformerLayer.window_length": "model.window",
    "TransformerLayer.use_long_xl_architecture": "model.cache",
    "TransformerLayer.max_unrolled_windows": "model.unrolled_windows",
    "TransformerLayer.relative_position_type": "model.relative_positions",
    "TransformerLayer.attn_dropout_rate": "model.attention_dropout",
    "TransformerLayer.memory_num_neighbors": "model.neighbors",
    "TransformerLayer.memory_reset_on_new_doc": "model.memory_reset",
    "TransformerLayer.recurrent_num_states": "model.states",
    "TransformerLayer.recurrent_gate_type": "model.gate",
    "TransformerBase.normalize_keys": "model.normalize_keys",
    "TransformerBase.dropout_rate": "model.dropout",
    "transformer_ffn/MLP.num_hidden_units": "model.ff_width",
    "LayerNorm.epsilon": "model.norm_epsilon",
    "memory_on_tpu_factory.database_size": "model.memory_size",
    "get_loss_mask_tokens.loss_mask_start_tokens": "data.loss_from",
    "get_loss_mask_tokens.loss_mask_end_tokens": "data.loss_through",
    "get_loss_mask_tokens.splits": "data.loss_splits",
    "Trainer.num_steps": "training.steps",
    "Trainer.random_seed": "training.seed",
    "Trainer.warmup_steps": "schedule.warmup_steps",
    "Trainer.generate_every_steps": "data.sample_every",
    "Trainer.print_input_every_steps": "data.input_every",
}

_MACROS = (
    "NUM_LAYERS",
    "NUM_HEADS",
    "HEAD_DIM",
    "EMBED_DIM",
    "MLP_DIM",
    "NUM_EMBEDDINGS",
    "DROPOUT_RATE",
    "ATTN_DROPOUT_RATE",
    "DTYPE",
    "NUM_MEMORY_HEADS",
    "MEMORY_HEAD_DIM",
)
_NO_BASE = "Name base_htrans.gin first, or use our settings, such as model.layers."
_ACTIVATIONS = {"relu": "relu", "swish": "silu", "sigmoid": "sigmoid", "tanh": "tanh"}
_DROPOUTS = dict(zip(("pre_attn", "post_attn", "pre_ffn", "post_ffn"), DROPOUT_PLACES, strict=True))
_RATES = {"max_lr": "max_rate", "min_lr": "min_rate"}
_AFTER = {**_RATES, "decay_after": "decay_after"}
# Their function: our factor, and our names for its arguments.
_SCHEDULES = {
    "lr_cosine_decay": (
        "cosine_between",
        {**_AFTER, "spike_steps": "spike_steps", "spike_lr": "spike_rate"},
    ),
    "lr_linear_decay": ("linear_between", _AFTER),
    "lr_exponential_decay": ("exponential_between", _RATES),
    "lr_rsqrt_decay": ("rsqrt_between", _RATES),
    "lr_rsqrt_decay_std": ("rsqrt_capped", {"max_lr": "max_rate"}),
    "lr_constant": ("max_rate", {"learning_rate": "max_rate"}),
}
_USUAL_MAX_RATES = {"lr_rsqrt_decay": 0.05, "lr_rsqrt_decay_std": 1.0}
# Their class: our optimizer, its usual multiplier, and our names for its arguments.
_OPTIMIZERS = {
    "FlaxAdafactorConfig": ("adafactor", 1.0, {"beta1": "momentum"}),
    "AdamConfig": (
        "adamw",
        0.05,
        {"beta1": "b1", "beta2": "b2", "weight_decay_rate": "weight_decay"},
    ),
}

# These are read together with others, below.
_COMBINED = {
    "TransformerTaskConfig": "batch_size sequential_chunks",
    "DecoderStack": "final_mlp_factory memory_factory dtype",
    "TransformerLayer": "recurrent_single_gate recurrent_skip_ffn dtype",
    "TransformerBase": " ".join(f"{place}_dropout" for place in _DROPOUTS),
    "transformer_ffn/MLP": "hidden_activation",
    "decoder_final_mlp/MLP": "num_hidden_units hidden_activation",
    "DecoderOnlyLanguageModel": "sample_method",
    "Trainer": "test_every_steps num_test_steps checkpoint_every_steps optimizer_factory "
    "learning_rate_schedule max_scheduled_steps learning_rate_multiplier replicate_mode",
    "memory_on_tpu_factory": "num_heads key_size value_size",
    "set_default_data_directory": "directory_name",
    **{name: " ".join(arguments) for name, (_, arguments) in _SCHEDULES.items()},
    **{name: " ".join(["learning_rate", *row[2]]) for name, row in _OPTIMIZERS.items()},
}

_DIALECT = Dialect(
    doc="docs/htrans.md",
    renamed=_RENAMED,
    combined=_COMBINED,
    fixed={
        "DecoderStack.layer_factory": ("TransformerLayer",),
        "TransformerLayer.use_causal_mask": (True,),
        "TransformerBase.attn_mlp_factory": ("MLP",),
        "TransformerBase.ffn_factory": ("MLP",),
        "transformer_attn/MLP.num_layers": (1,),
        "transformer_attn/MLP.num_hidden_units": (0,),
        "transformer_attn/MLP.hidden_activation": (None,),
        "transformer_ffn/MLP.num_layers": (2,),
        "decoder_final_mlp/MLP.num_layers": (2,),
        "transformer_attn/MLP.use_bias": (False,),
        "transformer_ffn/MLP.use_bias": (False,),
        "decoder_final_mlp/MLP.use_bias": (False,),
        "LayerNorm.use_scale": (True,),
        "LayerNorm.use_bias": (False,),
        "LayerNorm.use_mean": (False,),
        "DecoderOnlyLanguageModel.decoder_factory": ("DecoderStack",),
        "DecoderOnlyLanguageModel.task_config": ("TransformerTaskConfig",),
        "Trainer.model_definition": ("DecoderOnlyLanguageModel",),
    },
    idle={
        "TransformerLayer": "compute_importance",
        "DecoderOnlyLanguageModel": "output_token_losses",
        "LayerNorm": "dtype",
        "decoder_final_mlp/MLP": "dtype",
        "memory_on_tpu_factory": "dtype",
        "load_text_dataset": "verbose",
        "Trainer": "status_every_steps log_every_steps save_checkpoints restore_checkpoints "
        "restore_state_variables use_separate_metric_directories rng_key_names print_variables "
        "trace_debug_mode",
    },
)


class FlagValues(NamedTuple):
    """What Meliad binds in gin, and we take from flags."""

    dtype: str | None
    mesh: str | None
    rows_per_device: int | None
    data_directory: str | None


def flag_values(bindings: Mapping[str, Binding]) -> FlagValues:
    values = {name: binding.value for name, binding in bindings.items()}
    rows = values.get("TransformerTaskConfig.batch_size")
    require(rows is None or type(rows) is int, f"batch_size={rows!r} must be a whole number.")
    return FlagValues(
        dtype=values.get("TransformerLayer.dtype", values.get("DecoderStack.dtype")),
        mesh="data=1" if values.get("Trainer.replicate_mode") is False else None,
        rows_per_device=rows,
        data_directory=values.get("set_default_data_directory.directory_name"),
    )


def translate(bindings: Mapping[str, Binding], start: HtransConfig) -> dict[str, Any]:
    """Returns the changes to `start` that the bindings, ours or Meliad's, stand for."""
    unused = [name for name in bindings if name.isupper() and "." not in name]
    for name in unused:  # One of the base's is no mistake, if later bindings have made it idle.
        require(
            name in _MACROS and "DecoderStack.num_layers" in bindings,
            f"{bindings[name].place}: no binding uses the macro {name}. "
            + (suggestion(name, set(_MACROS) - {name}) if name not in _MACROS else _NO_BASE),
        )
    bindings = {name: binding for name, binding in bindings.items() if name not in unused}
    ours, values = settings.flatten(start), {name: b.value for name, b in bindings.items()}
    changes = _DIALECT.translate(bindings, ours)
    now = ours | changes
    for part in (_layers, _trainer, _schedule):
        changes = part(values, now) | changes
    if "memory_on_tpu_factory.num_heads" in values and now["model.memory_layers"]:
        _check_memory(values, now)
    return changes


def _layers(values: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    implied: dict[str, Any] = {}
    single, skip = (
        values.get(f"TransformerLayer.recurrent_{x}") for x in ("single_gate", "skip_ffn")
    )
    require(not (single and skip), "recurrent_single_gate and recurrent_skip_ffn conflict.")
    if single or skip:
        implied["model.layout"] = "single" if single else "skip"
    elif (single, skip) != (None, None):
        implied["model.layout"] = "dual"
    places = {
        ours: values[f"TransformerBase.{theirs}_dropout"]
        for theirs, ours in _DROPOUTS.items()
        if f"TransformerBase.{theirs}_dropout" in values
    }
    if places:
        implied["model.dropout_places"] = tuple(
            place
            for place in DROPOUT_PLACES
            if places.get(place, place in now["model.dropout_places"])
        )
    activation = _choice(values, "transformer_ffn/MLP.hidden_activation", _ACTIVATIONS)
    if activation:
        implied["model.activation"] = _ACTIVATIONS[activation]
    if values.get("DecoderStack.final_mlp_factory"):
        require(
            values.get("decoder_final_mlp/MLP.hidden_activation", activation) == activation,
            "The final MLP must have the hidden_activation of transformer_ffn.",
        )
        hidden = values.get("decoder_final_mlp/MLP.num_hidden_units", now["model.ff_width"])
        implied["model.final_mlp_width"] = hidden
    if values.get("TransformerTaskConfig.sequential_chunks") is False:
        implied["data.piece_tokens"] = now["model.segment"]
    return implied


def _trainer(values: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    implied: dict[str, Any] = {}
    for theirs, ours in {"test_every": "eval_every", "checkpoint_every": "save_every"}.items():
        period = values.get(f"Trainer.{theirs}_steps")
        if period is not None:
            implied[f"training.{ours}"] = period or 2**31  # 0 leaves only the end of the run.
    if steps := values.get("Trainer.num_test_steps"):
        rows = values.get("TransformerTaskConfig.batch_size", now["training.batch_size"])
        implied["training.eval_tokens"] = _product(steps, rows, now["model.segment"])
    if method := _choice(values, "DecoderOnlyLanguageModel.sample_method", ("sample", "greedy")):
        implied["data.sample_temperature"] = float(method == "sample")
    return implied


def _schedule(values: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    implied: dict[str, Any] = {}

    def arguments(kind: str, names: Mapping[str, str], section: str) -> dict[str, Any]:
        bound = {ours: f"{kind}.{theirs}" for theirs, ours in names.items()}
        return {
            f"{section}.{ours}": values[name] or 0 for ours, name in bound.items() if name in values
        }

    multipliers = [values.get("Trainer.learning_rate_multiplier", 1.0)]
    if kind := _choice(values, "Trainer.optimizer_factory", _OPTIMIZERS):
        optimizer, usual, names = _OPTIMIZERS[kind]
        implied |= {"optimizer.name": optimizer, **arguments(kind, names, "optimizer")}
        multipliers.append(values.get(f"{kind}.learning_rate", usual))
    if kind := _choice(values, "Trainer.learning_rate_schedule", _SCHEDULES):
        factor, names = _SCHEDULES[kind]
        implied |= {
            "schedule.factors": f"constant * linear_warmup * {factor}",
            "schedule.learning_rate": None,
            "schedule.constant": _product(*multipliers),
            "schedule.max_rate": _USUAL_MAX_RATES.get(kind, 0.01),
            "schedule.decay_steps": values.get("Trainer.max_scheduled_steps") or None,
        }
        bound = arguments(kind, names, "schedule")
        implied |= {name: x for name, x in bound.items() if x or name != "schedule.max_rate"}
        implied["schedule.decay_after"] = bool(implied.get("schedule.decay_after", True))
    else:
        loose = [
            name
            for name in values
            if name.startswith(("lr_", "Trainer.learning_rate", "Trainer.max_s"))
        ]
        require(not loose, f"{', '.join(loose)} needs a Trainer.learning_rate_schedule.")
    return implied


def _check_memory(values: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    sizes = {
        "num_heads": "model.heads",
        "key_size": "model.head_size",
        "value_size": "model.head_size",
    }
    for theirs, ours in sizes.items():
        value = values.get(f"memory_on_tpu_factory.{theirs}", now[ours])
        require(
            value == now[ours],
            f"memory_on_tpu_factory.{theirs}={value} must equal {ours}={now[ours]}.",
        )


def _choice(values: Mapping[str, Any], name: str, choices: Iterable[str]) -> str | None:
    value = values.get(name)
    if value:
        require_choice(name, value, choices)
    return value


def _product(*numbers: Any) -> Any:
    require(all(type(n) in (int, float) for n in numbers), f"{numbers} must all be numbers.")
    return math.prod(numbers)
