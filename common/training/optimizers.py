"""Optimizers, built from Optax for a given rate."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from longloom.common.base.errors import require, require_choice
from longloom.common.base.settings import require_at_least, require_fraction

OPTIMIZERS = ("adamw", "adam", "uncorrected_adam", "adafactor", "muon", "sgd", "adagrad")
TABLE_AXES = ("vocab", "position", "distance")
"""A matrix whose first axis is one of these is a look-up table."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerConfig:
    """docs/training.md says which optimizer reads which field."""

    name: str = "adamw"
    b1: float = 0.9
    b2: float = 0.98
    epsilon: float = 1e-9
    momentum: float = 0.9
    weight_decay: float = 0.0
    decay_all: bool = False
    shrink: float = 0.0
    clip_norm: float | None = None
    loss_scaling: bool = False
    table_rate: float = 5.0
    other_rate: float = 0.4
    sparse_rate: float | None = None
    sparse_decay: float = 0.0
    sparse_dropout: float = 0.0

    def __post_init__(self) -> None:
        require_choice("optimizer.name", self.name, OPTIMIZERS)
        require_fraction("optimizer", self, "b1", "b2", "momentum", "shrink", "sparse_dropout")
        require_at_least(
            0,
            "optimizer",
            self,
            "epsilon",
            "weight_decay",
            "table_rate",
            "other_rate",
            "sparse_rate",
            "sparse_decay",
        )
        require(
            self.clip_norm is None or self.clip_norm > 0,
            f"optimizer.clip_norm={self.clip_norm} must be positive, or None for no clipping.",
        )


def build_optimizer(
    config: OptimizerConfig,
    axes: Mapping[str, tuple[str, ...]],
    rate: Array | float,
    undecayed: Collection[str] = (),
    norm: Array | None = None,
) -> optax.GradientTransformation:
    """Returns the optimizer for one step. Its state has the same form at every rate.

    `norm` is that of the gradients, if it is already known.
    """
    roles = {name: _role(names) for name, names in axes.items()}
    decayed = {
        name: name not in undecayed and (config.decay_all or role in ("hidden", "experts"))
        for name, role in roles.items()
    }
    return optax.named_chain(
        ("clip", _clipping(config.clip_norm, norm) if config.clip_norm else _NOTHING),
        ("update", _update_rule(config, roles, rate)),
        ("decay", optax.masked(optax.add_decayed_weights(-rate * config.weight_decay), decayed)),
        ("shrink", optax.add_decayed_weights(-config.shrink)),
    )


def gradient_norm(grads: Mapping[str, Array]) -> Array:
    """Returns the Euclidean norm of all the gradients together."""
    return jnp.sqrt(sum(jnp.tensordot(x, x, x.ndim, precision="highest") for x in grads.values()))


_NOTHING = optax.identity()


def _clipping(most: float, norm: Array | None) -> optax.GradientTransformation:
    def clip(grads: Any, _: Any) -> Any:
        factor = most / jnp.maximum(most, gradient_norm(grads) if norm is None else norm)
        return optax.tree.scale(factor, grads)

    return optax.stateless(clip)


def _role(axes: tuple[str, ...]) -> str:
    if axes[:1] == ("expert",):
        return "experts"
    if len(axes) == 2 and axes[0] in TABLE_AXES:
        return "table"
    return "hidden" if len(axes) == 2 and "vocab" not in axes else "other"


def _tensorflow_adam(config: OptimizerConfig) -> optax.GradientTransformation:
    """TensorFlow adds epsilon before it corrects the second moment's bias, not after."""

    def update(grads: Any, state: Any, parameters: Any = None) -> Any:
        epsilon = config.epsilon / jnp.sqrt(1 - config.b2 ** (state.count + 1))
        return optax.scale_by_adam(config.b1, config.b2, epsilon).update(grads, state)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)


def _uncorrected_adam(config: OptimizerConfig) -> optax.GradientTransformation:
    def update(grads: Any, state: Any, parameters: Any = None) -> Any:
        mu = optax.tree.update_moment(grads, state.mu, config.b1, 1)
        nu = optax.tree.update_moment(grads, state.nu, config.b2, 2)
        updates = jax.tree.map(lambda m, v: m / (jnp.sqrt(v) + config.epsilon), mu, nu)
        return updates, state._replace(mu=mu, nu=nu)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)


def _update_rule(
    config: OptimizerConfig, roles: dict[str, str], rate: Array | float
) -> optax.GradientTransformation:
    def adam(multiplier: float) -> optax.GradientTransformation:
        return optax.adam(rate * multiplier, config.b1, config.b2, config.epsilon)

    match config.name:
        case "adamw":
            return adam(1.0)
        case "adam":
            return optax.chain(_tensorflow_adam(config), optax.scale_by_learning_rate(rate))
        case "uncorrected_adam":
            return optax.chain(_uncorrected_adam(config), optax.scale_by_learning_rate(rate))
        case "adafactor":
            return optax.adafactor(rate, momentum=config.momentum or None)
        case "sgd":
            return optax.sgd(rate, config.momentum or None)
        case "adagrad":
            return optax.adagrad(rate)
        case _:
            rules = {
                "hidden": optax.contrib.muon(rate, beta=config.momentum),
                "table": adam(config.table_rate),
                "other": adam(config.other_rate),
            }
            labels = {name: role if role in rules else "other" for name, role in roles.items()}
            return optax.partition(rules, labels)
