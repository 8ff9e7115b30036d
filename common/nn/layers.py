"""Layers that every model uses. Each parameter carries the names of its axes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from longloom.common.nn import fused_attention
from longloom.common.nn.matrices import Matrix
from longloom.common.nn.products import matmul
from longloom.common.nn.reductions import folds, row_sums
from longloom.common.nn.tiling import platform, tiling

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "squared_relu": lambda x: jnp.square(jax.nn.relu(x)),
    "gelu": partial(jax.nn.gelu, approximate=True),
    "exact_gelu": partial(jax.nn.gelu, approximate=False),
    "silu": jax.nn.silu,
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
}

_MASKED = -1e10
_ROWS_WORTH_PADDING = 256  # Padding copies the table.
_GLOROT = nnx.initializers.glorot_uniform()
_NEAR_ZERO = nnx.initializers.normal(1e-6)


def upcast(x: Array) -> Array:
    """Returns x in float32 or wider, as residual streams, softmaxes and losses need it."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


class LookedUp(NamedTuple):
    """Stands in for a table: the rows that are about to be looked up, so that only they learn."""

    rows: Array


class Linear(nnx.Linear):
    """Multiplies as a plain matrix, which spares XLA's CPU backend a transpose in the gradient."""

    dtype: DTypeLike

    def __call__(self, inputs: Array, out_sharding: Any = None) -> Array:
        rows = inputs.reshape(-1, inputs.shape[-1])
        stored = self.kernel.get_value()
        if isinstance(stored, Matrix):
            rows = stored.multiply(rows.astype(self.dtype))
        else:
            rows = matmul(rows, self.kernel[...], self.dtype)
        if self.bias is not None:
            rows += self.bias[...].astype(rows.dtype)
        return rows.reshape(*inputs.shape[:-1], -1)


def linear(
    inputs: tuple[str, int],
    outputs: tuple[str, int],
    *,
    bias: bool = False,
    zero: bool = False,
    kernel_init: nnx.Initializer = _GLOROT,
    bias_init: nnx.Initializer = _NEAR_ZERO,
    dtype: DTypeLike,
    rngs: nnx.Rngs,
) -> Linear:
    """A dense layer between two (axis name, size) pairs. `zero` overrides `kernel_init`."""
    return Linear(
        inputs[1],
        outputs[1],
        use_bias=bias,
        dtype=dtype,
        kernel_init=nnx.initializers.zeros if zero else kernel_init,
        bias_init=bias_init,
        kernel_metadata={"axes": (inputs[0], outputs[0])},
        bias_metadata={"axes": (outputs[0],)},
        rngs=rngs,
    )


def table(rows: tuple[str, int], width: int, rngs: nnx.Rngs, deviation: float = 1.0) -> nnx.Param:
    """A look-up table of normal draws."""
    values = deviation * jax.random.normal(rngs.params(), (rows[1], width))
    return nnx.Param(values, axes=(rows[0], "embed"))


def look_up(table: nnx.Param, ids: Int[Array, "*ids"]) -> Float[Array, "*ids width"]:
    """An id beyond the table takes its nearest row."""
    stored = table.get_value()
    if isinstance(stored, Matrix):
        return stored.look_up(ids)
    return jnp.take(table[...], ids, axis=0, mode="clip")


def table_logits(table: nnx.Param, rows: Float[Array, "rows width"]) -> Float[Array, "rows vocab"]:
    stored = table.get_value()
    if isinstance(stored, Matrix):
        return stored.multiply(rows)
    vocab = len(table[...])
    extra = -vocab % tiling().vocabulary_step if len(rows) >= _ROWS_WORTH_PADDING else 0
    padded = jnp.pad(table[...], ((0, extra), (0, 0))) if extra else table[...]
    return matmul(rows, padded, rows.dtype, transposed=True)[:, :vocab]


def cross_entropy(logits: Float[Array, "rows vocab"], labels: Int[Array, " rows"]) -> Array:
    """A look-up's gradient is a scatter, for which an accelerator would store all in float32."""
    if platform() == "cpu":
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    is_label = jnp.arange(logits.shape[1]) == labels[:, None]
    return jax.nn.logsumexp(logits, axis=1) - logits.sum(axis=1, where=is_label)


def split_heads(x: Float[Array, "batch time all"], heads: int) -> Float[Array, "batch head time d"]:
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def join_heads(x: Float[Array, "batch head time d"]) -> Float[Array, "batch time all"]:
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1)


def attend(
    queries: Float[Array, "batch head time d"],
    keys: Float[Array, "batch head slot d"],
    values: Float[Array, "batch head slot d"],
    visible: Bool[Array, "#batch 1 time slot"] | None,
    dropout: Float[Array, "batch head time slot"] | None = None,
    bias: Float[Array, "head time slot"] | None = None,
) -> Float[Array, "batch time width"]:
    """Without `visible` it is causal. With fewer key heads, neighbouring query heads share one."""
    if dropout is None and bias is None:
        fused = fused_attention.attend(queries, keys, values, visible)
        if fused is not None:
            return join_heads(fused)
    batch, heads, time, size = queries.shape
    visible = jnp.tri(time, dtype=bool) if visible is None else visible
    grouped = (batch, keys.shape[1], -1)
    queries = queries.reshape(*grouped, size) * size**-0.5
    is_thin = time == 1 and folds(keys.shape[2])
    product = _thin_product if is_thin else jnp.matmul
    scores = upcast(product(queries, keys.mT)).reshape(batch, heads, time, -1)
    weights = jax.nn.softmax(jnp.where(visible, scores if bias is None else scores + bias, _MASKED))
    weights = drop(weights, dropout).astype(values.dtype).reshape(*grouped, keys.shape[2])
    return join_heads(product(weights, values).reshape(batch, heads, time, -1))


def _thin_product(left: Array, right: Array) -> Array:
    """For a few rows on a CPU, where `matmul` would first copy all of `right`."""
    terms = upcast(left)[..., None, :] * right.mT[..., None, :, :]
    return row_sums(terms)[..., 0].astype(left.dtype)


def same_sentence(sentences: Int[Array, "row place"]) -> Bool[Array, "row 1 place place"]:
    return sentences[:, None, :, None] == sentences[:, None, None, :]


def take_rows(x: Array, index: Int[Array, "batch head *shape"]) -> Array:
    """Returns rows of x [batch, head, row, size] for each batch row and head."""
    take = jax.vmap(jax.vmap(lambda rows, i: rows.at[i].get(mode="promise_in_bounds")))
    return take(x, index)


@jax.custom_vjp
def move_rows(rows: Array, sources: Array, inverse: Array) -> Array:
    """Gathers rows, each at most once, and zeros for a source past the end.

    So the gradient is a gather too, which is much faster than a scatter.
    """
    return rows.at[sources].get(mode="fill", fill_value=0)


move_rows.defvjp(
    lambda rows, sources, inverse: (move_rows(rows, sources, inverse), (inverse, sources)),
    lambda indices, grads: (move_rows(grads, *indices), None, None),
)


def rotate(
    x: Float[Array, "*rest time size"], positions: Int[Array, " time"]
) -> Float[Array, "*rest time size"]:
    """Applies rotary positions."""
    half = x.shape[-1] // 2
    return turn(x, positions[:, None] * 10_000.0 ** (-jnp.arange(half) / half))


def turn(
    x: Float[Array, "*rest time size"], angles: Float[Array, "time half"]
) -> Float[Array, "*rest time size"]:
    """Rotates each feature together with the one half a head away."""
    half = x.shape[-1] // 2
    cos, sin = jnp.cos(angles).astype(x.dtype), jnp.sin(angles).astype(x.dtype)
    a, b = x[..., :half], x[..., half:]
    return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1)


def dropout_mask(key: PRNGKeyArray, rate: float, shape: tuple[int, ...]) -> Array | None:
    """Returns multipliers of 0 and 1 / (1 - rate) for `drop`, or None when the rate is 0."""
    if not rate:
        return None
    return jax.random.bernoulli(key, 1 - rate, shape).astype(jnp.float32) / (1 - rate)


def drop(x: Array, mask: Array | None) -> Array:
    return x if mask is None else x * mask.astype(x.dtype)
