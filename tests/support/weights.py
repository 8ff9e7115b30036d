"""Random weights for tests, and a way to compare trees of arrays."""

import jax
import jax.numpy as jnp
import numpy as np


def with_random_weights(abstract_model, dtype="float32"):
    """Binds weights of which none is 0 or 1, so that none can hide a mistake."""
    draws = np.random.default_rng(0)

    def weight(name, shape):
        # Large biases would make all tokens look alike.
        mean, spread = {"scale": (1, 0.1), "bias": (0, 0.05), "kernel": (0, shape[0] ** -0.5)}.get(
            name.rpartition(".")[2], (0, 1)
        )
        return jnp.asarray(draws.normal(mean, spread, shape), dtype)

    return abstract_model.bind(
        {name: weight(name, s.shape) for name, s in abstract_model.shapes.items()}
    )


def largest_difference(a, b):
    return max(jax.tree.leaves(jax.tree.map(lambda x, y: np.abs(x - np.asarray(y)).max(), a, b)))
