"""A frozen Flan-T5 from Transformers' files, which says what follows the start of its answer."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from longloom.common.base.errors import require
from longloom.common.base.files import read_json
from longloom.common.language.encoders import CONFIG
from longloom.common.nn.bert import DISTANCES, Hidden, Weights
from longloom.common.nn.distances import FARTHEST, t5_buckets, two_way_buckets
from longloom.common.nn.layers import attend, split_heads
from longloom.common.nn.norms import rms_normalize
from longloom.common.nn.products import matmul
from longloom.common.parallel import compiling, meshes
from longloom.common.weights import torch_weights

_Real = Bool[Array, " place"]


class T5:
    """It runs a block at a time, and reads each block's weights when it first needs them."""

    def __init__(self, folder: Path, mesh: Mesh, dtype: DTypeLike):
        config = read_json(folder / CONFIG)
        require(
            config.get("model_type") == "t5"
            and config.get("feed_forward_proj") == "gated-gelu"
            and not config.get("tie_word_embeddings", True)
            and config.get("relative_attention_max_distance", FARTHEST) == FARTHEST,
            f"--reranker takes a Flan-T5, and {folder} holds none.",
        )
        self._folder, self._mesh, self._dtype = folder, mesh, dtype
        self._readers = torch_weights.open_weights(folder)
        self._first_id, self._heads = config["decoder_start_token_id"], config["num_heads"]
        self._depths = config["num_layers"], config["num_decoder_layers"]
        self._epsilon = config["layer_norm_epsilon"]
        self._encode = compiling.jit(self._encoder_block, mesh)
        self._decode = compiling.jit(self._decoder_block, mesh)
        self._finish = compiling.jit(self._norm, mesh)
        self._array, self._group = functools.cache(self._read), functools.cache(self._read_group)

    def logits(
        self, prompt: Sequence[int], width: int, start: Sequence[int], endings: Sequence[int]
    ) -> np.ndarray:
        """Returns one for each of `endings`. The prompt is padded to `width`."""
        table, is_real = self._array("shared.weight"), np.arange(width) < len(prompt)
        embedded: Any = table[np.pad(prompt, (0, width - len(prompt)))][None]
        memory = self._stack("encoder", self._depths[0], self._encode, embedded, is_real)
        x: Any = table[[self._first_id, *start]][None]
        x = self._stack("decoder", self._depths[1], self._decode, x, memory, is_real)
        return self._array("lm_head.weight")[list(endings)] @ np.asarray(x)[0, -1]

    def _stack(
        self, side: str, depth: int, block: Callable[..., Hidden], x: Hidden, *others: object
    ) -> Hidden:
        distances = self._array(f"{side}.block.0.layer.0.SelfAttention.{DISTANCES}")
        for number in range(depth):
            x = block(self._group(f"{side}.block.{number}.layer."), distances, x, *others)
        return self._finish(self._array(f"{side}.final_layer_norm.weight"), x)

    def _encoder_block(self, weights: Weights, distances: Array, x: Hidden, real: _Real) -> Hidden:
        bias = distances.T[:, two_way_buckets(x.shape[1], len(distances))]
        normed = self._norm(weights["0.layer_norm.weight"], x)
        x += self._attention(weights, "0.SelfAttention", normed, normed, real, bias)
        return x + self._feed_forward(weights, 1, x)

    def _decoder_block(
        self, weights: Weights, distances: Array, x: Hidden, memory: Hidden, real: _Real
    ) -> Hidden:
        back = np.arange(x.shape[1])[:, None] - np.arange(x.shape[1])
        bias = distances.T[:, t5_buckets(back.clip(0), len(distances))]
        normed = self._norm(weights["0.layer_norm.weight"], x)
        x += self._attention(weights, "0.SelfAttention", normed, normed, back >= 0, bias)
        normed = self._norm(weights["1.layer_norm.weight"], x)
        x += self._attention(weights, "1.EncDecAttention", normed, memory, real, None)
        return x + self._feed_forward(weights, 2, x)

    def _attention(
        self,
        weights: Weights,
        name: str,
        x: Hidden,
        memory: Hidden,
        visible: Bool[Array | np.ndarray, "*query key"],
        bias: Float[Array, "head query key"] | None,
    ) -> Hidden:
        q, k, v = (
            split_heads(self._dense(weights, f"{name}.{part}", source), self._heads)
            for part, source in (("q", x), ("k", memory), ("v", memory))
        )
        q *= q.shape[-1] ** 0.5  # T5 does not scale its scores, and `attend` does.
        visible = jnp.broadcast_to(visible, (1, 1, q.shape[2], k.shape[2]))
        return self._dense(weights, f"{name}.o", attend(q, k, v, visible, bias=bias))

    def _feed_forward(self, weights: Weights, place: int, x: Hidden) -> Hidden:
        normed = self._norm(weights[f"{place}.layer_norm.weight"], x)
        gate = jax.nn.gelu(self._dense(weights, f"{place}.DenseReluDense.wi_0", normed))
        hidden = gate * self._dense(weights, f"{place}.DenseReluDense.wi_1", normed)
        return self._dense(weights, f"{place}.DenseReluDense.wo", hidden)

    def _norm(self, gain: Array, x: Hidden) -> Hidden:
        return rms_normalize(x, self._epsilon) * gain

    def _dense(self, weights: Weights, name: str, x: Hidden) -> Hidden:
        rows = matmul(x[0], weights[f"{name}.weight"], self._dtype, transposed=True)
        return rows[None].astype(x.dtype)

    def _read(self, name: str) -> np.ndarray:
        require(name in self._readers, f"The weights in {self._folder} have no {name}.")
        return np.asarray(self._readers[name](), np.float32)

    def _read_group(self, prefix: str) -> Weights:
        weights = {
            name.removeprefix(prefix): read().astype(self._dtype)
            for name, read in self._readers.items()
            if name.startswith(prefix) and not name.endswith(DISTANCES)
        }
        require(weights, f"The weights in {self._folder} have no {prefix.removesuffix('.')}.")
        return meshes.place(weights, NamedSharding(self._mesh, meshes.EVERYWHERE))
