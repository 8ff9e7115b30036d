"""The state side of a block-recurrent layer (Hutchins et al., 2022)."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from longloom.common.nn.layers import join_heads, table, upcast
from longloom.common.nn.norms import RMSNorm
from longloom.htrans.attention import KeysAndValues, KeyValueProjection, Queries, attend, hiding
from longloom.htrans.config import ModelConfig
from longloom.htrans.dense import MLP, dense

States = Float[Array, "batch state width"]

# Gates start small but not at zero, from where Adafactor's relative steps could not move them.
_GATE_DEVIATION = _GATE_VARIANCE = 0.1


class Gate(nnx.Module):
    """Mixes a candidate into the state, by a fixed share or by one computed from `hidden`."""

    def __init__(
        self, config: ModelConfig, hidden: tuple[str, int], dtype: DTypeLike, rngs: nnx.Rngs
    ):
        small = nnx.initializers.normal(_GATE_DEVIATION)

        def computed() -> nnx.Linear:
            outputs = ("gate", config.width)
            return dense(hidden, outputs, dtype, rngs, _GATE_VARIANCE, bias=True, bias_init=small)

        self.kind = config.gate
        if self.kind == "bias":
            self.bias = nnx.Param(small(rngs.params(), (config.width,)), axes=("embed",))
        else:
            self.forget = computed()
        if self.kind == "lstm":
            self.input = computed()

    def __call__(self, state: States, candidate: States, hidden: Array) -> States:
        fixed = self.kind == "bias"
        keep = jax.nn.sigmoid(self.bias[...] if fixed else upcast(self.forget(hidden)) + 1)
        take = jax.nn.sigmoid(upcast(self.input(hidden)) - 1) if self.kind == "lstm" else 1 - keep
        return keep * state + take * candidate


class Recurrence(nnx.Module):
    def __init__(self, config: ModelConfig, dtype: DTypeLike, rngs: nnx.Rngs):
        embed, joined = ("embed", config.width), ("heads", 2 * config.heads * config.head_size)
        self.config = config
        self.initial = table(("position", config.states), config.width, rngs, deviation=0.1)
        self.ids = table(("position", config.states), config.width, rngs)
        self.norm = RMSNorm(config.width, config.norm_epsilon)
        self.pairs = KeyValueProjection(config, dtype, rngs)
        self.queries, self.cross_queries = (Queries(config, dtype, rngs) for _ in range(2))
        if config.layout != "single":
            self.out = dense(joined, embed, dtype, rngs)
            self.out_gate = Gate(config, joined, dtype, rngs)
        if config.layout == "dual":
            self.mlp_norm = RMSNorm(config.width, config.norm_epsilon)
        if config.layout != "skip":
            inputs = joined if config.layout == "single" else embed
            self.mlp = MLP(config, inputs, config.ff_width, dtype, rngs)
            self.mlp_gate = Gate(config, ("mlp", config.ff_width), dtype, rngs)

    def offered(self, state: States) -> KeysAndValues:
        """Returns what tokens see of the state."""
        return self.pairs(self._labelled(state))

    def update(
        self, state: States, tokens: KeysAndValues, past_visible: Bool[Array, " batch"] | None
    ) -> tuple[States, KeysAndValues]:
        """Reads the last two blocks of tokens. Returns the next state, and what this one offers."""
        window, x = self.config.window, self._labelled(state)
        own, bias = self.pairs(x), None
        if past_visible is not None:
            bias = hiding(past_visible[:, None] | (jnp.arange(2 * window) >= window))[:, None, None]
        parts = attend(self.queries(x), own), attend(self.cross_queries(x), tokens, bias)
        read = join_heads(jnp.concatenate(parts, axis=1))
        if self.config.layout == "single":
            hidden = self.mlp.hidden(read)
            return self.mlp_gate(state, jnp.tanh(self.mlp.down(hidden)), hidden), own
        state = self.out_gate(state, self.out(read), read)
        if self.config.layout == "dual":
            hidden = self.mlp.hidden(self.mlp_norm(state))
            state = self.mlp_gate(state, self.mlp.down(hidden), hidden)
        return state, own

    def _labelled(self, state: States) -> States:
        """Without their ids, equal states would stay equal."""
        return self.norm(state) + self.ids[...]
