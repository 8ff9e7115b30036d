"""Row-wise Adagrad with forgetting, for large tables of which a step looks up few rows.

Only those rows get a gradient and an update, so a step's cost hardly depends on a table's size.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from longloom.common.nn.rngs import RowRngs

_KEPT_EACH_STEP = 0.999
# A look-up's gradient is about this large once squared, so a row's first few move it less.
_DAMPING = 1e-5
_DECAY_EVERY = 16
_OWN_DRAWS = 1 << 30  # Models count their forks from 0.


def initial_squares(table: Float[Array, "rows size"]) -> Float[Array, " rows"]:
    return jnp.zeros(len(table), table.dtype)


def update_rows(
    table: Float[Array, "rows size"],
    squares: Float[Array, " rows"],
    ids: Int[Array, "*lookups"],
    grads: Float[Array, "*lookups size"],
    rate: Array,
    finite: Bool[Array, ""],
) -> tuple[Array, Array]:
    """`grads` are those of the summed loss. A step that is not `finite` changes nothing."""
    ids, grads = ids.ravel(), jnp.where(finite, grads, 0).reshape(ids.size, -1)
    squares = squares * jnp.where(finite, _KEPT_EACH_STEP, 1)
    squares = squares.at[ids].add(jnp.square(grads).mean(axis=1), mode="promise_in_bounds")
    steps = -rate * grads / jnp.sqrt(squares[ids] + _DAMPING)[:, None]
    return table.at[ids].add(steps, mode="promise_in_bounds"), squares


def decayed(
    table: Float[Array, "rows size"], share: Array, step: Int[Array, ""], finite: Bool[Array, ""]
) -> Array:
    """Takes `share` off all rows for each step, several steps at once, as it reads them all."""
    is_due = finite & (step % _DECAY_EVERY == 0)
    kept = jnp.exp(-share * _DECAY_EVERY).astype(table.dtype)
    return jax.lax.cond(is_due, lambda table: table * kept, lambda table: table, table)


def dropped(
    rows: Float[Array, "batch time lookups size"], rate: Array, rngs: RowRngs
) -> Float[Array, "batch time lookups size"]:
    """Zeroes whole rows, at a rate that rises to `rate` for a token's last and rarest look-up.

    The others are not scaled up: a row of zeros is just what an n-gram gets that was never seen.
    """
    time, lookups = rows.shape[1:3]
    draws = rngs.fork(_OWN_DRAWS).per_row(lambda key: jax.random.uniform(key, (time, lookups)))
    rates = rate * jnp.arange(1, lookups + 1) / lookups
    return jnp.where((draws < rates)[..., None], 0, rows)
