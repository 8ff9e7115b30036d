"""GPTSAN: switch layers and then plain ones, over a prefix that is read both ways."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from longloom.common.nn import fsdp, layers
from longloom.common.nn.norms import LayerNorm
from longloom.common.nn.parameters import AbstractModel
from longloom.common.nn.rngs import RowRngs
from longloom.spout_lm.config import ModelConfig
from longloom.spout_lm.experts import Routing, Switch
from longloom.spout_lm.spout import NONE, Spout

# Takes a layer's number and its new keys and values. Returns all that its queries may see.
Remember = Callable[[int, Array, Array], tuple[Array, Array]]


class Inputs(NamedTuple):
    """Some rows. Every field has them as its first axis."""

    tokens: Int[Array, "batch time"]
    real: Bool[Array, "batch time"]
    prefix: Int[Array, " batch"]
    """A record's `num_input`: how many tokens are seen by all."""
    spout: Float[Array, "batch size"] | None = None


class Pass(NamedTuple):
    outputs: list[Float[Array, "batch time width"]]
    """Of each layer."""
    routings: list[Routing]


def _linear(config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> Callable[..., layers.Linear]:
    scaled, zeros = nnx.initializers.lecun_normal(), nnx.initializers.zeros
    init = scaled if config.scaled_init else nnx.initializers.normal(0.02)
    return functools.partial(
        layers.linear, kernel_init=init, bias_init=zeros, dtype=dtype, rngs=rngs
    )


class FeedForward(nnx.Module):
    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        embed, hidden = ("embed", config.width), ("mlp", config.hidden_widths[1])
        linear = _linear(config, dtype, rngs)
        self.up, self.down = linear(embed, hidden, bias=True), linear(hidden, embed, bias=True)

    def __call__(self, x: Array, real: Array, rngs: RowRngs) -> tuple[Array, None]:
        return self.down(jax.nn.silu(self.up(x))), None


class Layer(nnx.Module):
    """The norms are on the outputs of the two branches."""

    def __init__(self, config: ModelConfig, switch: bool, dtype: DTypeLike, rngs: nnx.Rngs):
        embed, linear = ("embed", config.width), _linear(config, dtype, rngs)
        # At full gain, the first layer's output would drown the embeddings.
        gain = 0.2 if config.scaled_init else 1.0
        self.qkv = linear(embed, ("qkv", 3 * config.width))
        self.out = linear(("heads", config.width), embed)
        self.attention_norm = LayerNorm(config.width, config.epsilon, gain)
        self.ff = Switch(config, dtype, rngs) if switch else FeedForward(config, dtype, rngs)
        self.ff_norm = LayerNorm(config.width, config.epsilon, gain)


class Gptsan(nnx.Module):
    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        self.config, self.dtype = config, dtype
        width, embed, positions = (
            config.width,
            ("embed", config.width),
            ("position", config.positions),
        )
        deviation = 0.3 if config.scaled_init else 0.02
        self.words = layers.table(("vocab", config.vocab_size), width, rngs, deviation)
        self.positions = layers.table(positions, width, rngs, deviation / 2)
        if config.ext_layers:
            self.ext_positions = layers.table(positions, width, rngs, 0.0)
        self.layers = nnx.List(
            [Layer(config, i < config.switch_layers, dtype, rngs) for i in range(config.layers)]
        )
        self.head = _linear(config, dtype, rngs)(embed, ("mlp", width), bias=True)
        self.output_bias = nnx.Param(jnp.zeros(config.vocab_size), axes=("vocab",))
        if config.spout != NONE:
            self.spout = Spout(config, dtype, rngs)

    def __call__(self, inputs: Inputs, rngs: RowRngs) -> Pass:
        time, steered = jnp.arange(inputs.tokens.shape[1]), inputs.spout is not None
        prefix = inputs.prefix - (steered and self.config.released_prefix)
        visible = (time <= time[:, None]) | (time < prefix[:, None, None])
        slots = None if inputs.spout is None else self.spout(inputs.spout)

        def remember(i: int, keys: Array, values: Array) -> tuple[Array, Array]:
            if slots is None:
                return keys, values
            keys = jnp.concat([slots[i, 0], keys], axis=2)
            return keys, jnp.concat([slots[i, 1], values], axis=2)

        return self.read(inputs.tokens, time, inputs.real, visible, steered, remember, rngs)

    def read(
        self,
        tokens: Int[Array, "batch time"],
        positions: Int[Array, "#batch time"],
        real: Bool[Array, "batch time"],
        visible: Bool[Array, "batch time slot"],
        steered: bool,
        remember: Remember,
        rngs: RowRngs,
    ) -> Pass:
        """If `steered`, the spout's slot comes before those of `visible`."""
        positions += steered and self.config.released_positions
        visible = jnp.pad(visible, ((0, 0), (0, 0), (int(steered), 0)), constant_values=True)
        x = layers.look_up(self.words, tokens) + layers.look_up(self.positions, positions)
        found = Pass([], [])

        def run(layer: Layer, i: int, x: Array) -> tuple[Array, Routing | None]:
            parts = jnp.split(layer.qkv(x), 3, axis=-1)
            queries, keys, values = (layers.split_heads(part, self.config.heads) for part in parts)
            attended = layers.attend(queries, *remember(i, keys, values), visible[:, None])
            x += layer.attention_norm(layers.upcast(layer.out(attended)))
            change, routing = layer.ff(x, real, rngs.fork(i))
            return x + layer.ff_norm(layers.upcast(change)), routing

        for i, layer in enumerate(self.layers):
            if i == self.config.switch_layers:
                x += layers.look_up(self.ext_positions, positions)
            x, routing = fsdp.releasing(run, layer, i, x)
            found.outputs.append(x)
            found.routings.extend([] if routing is None else [routing])
        return found

    def features(self, x: Float[Array, "*rest width"]) -> Float[Array, "*rest width"]:
        features = jax.nn.silu(self.head(x))
        # float16 has too little range for the probabilities of a large vocabulary.
        return layers.upcast(features) if features.dtype == jnp.float16 else features

    def logits(self, x: Float[Array, "*rest width"]) -> Float[Array, "*rest vocab"]:
        features, bias = self.features(x), self.output_bias[...]
        words = self.words[...].astype(features.dtype)
        return bias + jnp.einsum(
            "...w,vw->...v", features, words, preferred_element_type=bias.dtype
        )


def abstract_model(config: ModelConfig, dtype: DTypeLike = "float32") -> AbstractModel[Gptsan]:
    return AbstractModel(lambda rngs: Gptsan(config, dtype, rngs))
