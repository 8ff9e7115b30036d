"""What local and LSH attention share: heads, chunks with a look back, and the masked softmax."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from longloom.common.nn.layers import drop, upcast
from longloom.common.nn.reductions import row_peaks, row_sums

HIDDEN = -1e9
# Weaker than HIDDEN, so that a token takes its own value only when it sees nothing else.
LAST_RESORT = -1e5


class Attended(NamedTuple):
    """A softmax before its division: `values / mass` is the output."""

    values: Float[Array, "*rest queries size"]
    mass: Float[Array, "*rest queries 1"]
    peak: Float[Array, "*rest queries 1"]


def chunked(x: Float[Array, "*rest time d"], chunk: int) -> Float[Array, "*rest n chunk d"]:
    return x.reshape(*x.shape[:-2], -1, chunk, x.shape[-1])


def unchunked(x: Float[Array, "*rest n chunk d"]) -> Float[Array, "*rest time d"]:
    return x.reshape(*x.shape[:-3], -1, x.shape[-1])


def looking_back(x: Float[Array, "*rest time d"], chunk: int) -> Float[Array, "*rest n keys d"]:
    """Returns each chunk but the first, with the chunk before it in front."""
    earlier, own = chunked(x[..., :-chunk, :], chunk), chunked(x[..., chunk:, :], chunk)
    return jnp.concatenate([earlier, own], axis=-2)


def attend(
    queries: Float[Array, "*rest queries d"],
    keys: Float[Array, "*rest keys d"],
    values: Float[Array, "*rest keys size"],
    *,
    visible: Bool[Array, "*#rest queries keys"],
    itself: Bool[Array, "*#rest queries keys"],
    bias: Float[Array, "*#rest queries keys"] | None = None,
    dropout: Float[Array, "*#rest queries keys"] | None = None,
) -> Attended:
    """Attends to the `visible` keys, or to the one marked `itself` when there are none."""
    scores = upcast(jnp.einsum("...qd,...kd->...qk", queries * queries.shape[-1] ** -0.5, keys))
    if bias is not None:
        scores += bias
    scores = jnp.where(visible, scores, jnp.where(itself, LAST_RESORT, HIDDEN))
    peak = row_peaks(jax.lax.stop_gradient(scores))
    weights = jnp.exp(scores - peak)
    mixed = jnp.einsum("...qk,...kd->...qd", drop(weights, dropout).astype(values.dtype), values)
    return Attended(upcast(mixed), row_sums(weights), peak)
