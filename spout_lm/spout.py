"""The spout: a vector that becomes one more key and value in every layer."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from longloom.common.base.errors import require, suggestion
from longloom.common.nn import layers
from longloom.common.nn.rngs import RowRngs
from longloom.datasets.gptsan.sources import class_numbers
from longloom.spout_lm.config import ModelConfig, SpoutConfig

NONE, RANDOM, ZEROS = "none", "uniform", "zeros"
_DEPTH = 8
_WORD = 0xFFFFFFFF


class Spout(nnx.Module):
    """Orthogonal layers pass a fresh spout on whole. GPTSAN's shrink it to 3e-8."""

    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        size, self.shape = config.spout_size, (config.layers, 2, config.heads, 1, -1)
        linear = functools.partial(layers.linear, ("spout", size), dtype=dtype, rngs=rngs)
        orthogonal, normal = nnx.initializers.orthogonal(), nnx.initializers.normal(0.25)
        self.hidden = nnx.List(
            [linear(("spout_hidden", size), kernel_init=orthogonal) for _ in range(_DEPTH)]
        )
        self.out = linear(("slots", 2 * config.layers * config.width), kernel_init=normal)

    def __call__(self, x: Float[Array, "batch size"]) -> Float[Array, "layer 2 batch head 1 d"]:
        for layer in self.hidden:
            x = jnp.tanh(layer(x))
        return jnp.moveaxis(jax.vmap(lambda row: row.reshape(self.shape))(self.out(x)), 0, 2)


def onehot_size(config: ModelConfig) -> int:
    """Returns how many classes a one-hot spout tells apart, or 0 if the spout is none such."""
    return {"onehot": config.spout_size, "half_onehot": config.spout_size // 2}.get(config.spout, 0)


def fixed_part(config: ModelConfig, number: int) -> np.ndarray:
    """Returns the part of a record's vector that its feature `i` decides."""
    if config.spout == "stateless_uniform":
        return _stateless_uniform(number, config.spout_size)
    vector = np.zeros(config.spout_size, np.float32)
    if size := onehot_size(config):
        vector[number % size] = 1
    return vector


def with_noise(
    config: ModelConfig, fixed: Float[Array, "batch size"], rngs: RowRngs
) -> Array | None:
    if config.spout not in ("uniform", "half_onehot"):
        return None if config.spout == NONE else fixed
    fresh = rngs.per_row(lambda key: jax.random.uniform(key, (config.spout_size,)))
    return jnp.where(jnp.arange(config.spout_size) < onehot_size(config), fixed, fresh)


def choose(config: SpoutConfig, choice: str | int | None, seed: int) -> np.ndarray | None:
    """Returns the vector for a class's name, a number, `uniform` or `zeros`, or None for `none`."""
    model, numbers = config.model, class_numbers(config.classes)
    if model.spout == NONE:
        require(choice in (None, NONE), f"--spout {choice}: this model was trained without one.")
        return None
    name = default_choice(config) if choice is None else str(choice)
    drawn = np.random.default_rng(seed).random(model.spout_size, np.float32)
    named = {NONE: None, RANDOM: drawn, "random": drawn, ZEROS: 0 * drawn}
    if name in named and name not in numbers:
        return named[name]
    require(
        name in numbers or (name.isascii() and name.isdecimal() and int(name) < 2**63),
        f"--spout {name} is no class, nor a number. {suggestion(name, [*numbers, *named])}",
    )
    if model.spout == "uniform":
        model = ModelConfig(spout="onehot", spout_size=model.spout_size)
    fixed = fixed_part(model, numbers[name] if name in numbers else int(name))
    size = onehot_size(model) or model.spout_size
    return np.concatenate([fixed[:size], drawn[size:]])


def default_choice(config: SpoutConfig) -> str:
    return RANDOM if config.model.spout == "uniform" else next(iter(config.classes), "0")


@functools.lru_cache(4096)
def _stateless_uniform(number: int, size: int) -> np.ndarray:
    """TensorFlow's draws for the seed (number, number), which GPTSAN's weights expect."""
    halves = [number & _WORD, number >> 32 & _WORD]
    mixed = _philox(halves * 2, 0x3EC8F720, 0x02461E29)
    blocks = (_philox([block, 0, *mixed[2:]], *mixed[:2]) for block in range(-(-size // 4)))
    mantissas = np.array(list(blocks)).ravel()[:size] & 0x7FFFFF
    return (mantissas / 2**23).astype(np.float32)


def _philox(counter: list[int], low_key: int, high_key: int) -> list[int]:
    """Philox 4x32 with ten rounds (Salmon et al., 2011)."""
    a, b, c, d = counter
    for _ in range(10):
        first, second = 0xD2511F53 * a, 0xCD9E8D57 * c
        a, b = second >> 32 ^ b ^ low_key, second & _WORD
        c, d = first >> 32 ^ d ^ high_key, first & _WORD
        low_key, high_key = (low_key + 0x9E3779B9) & _WORD, (high_key + 0xBB67AE85) & _WORD
    return [a, b, c, d]
