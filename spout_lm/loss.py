"""The loss over the vocabulary, a block of labelled tokens at a time.

Blocks without a label are never computed, and no more than one block's logits exist at once.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from longloom.common.blocks import Block
from longloom.datasets.record_layout import NO_LABEL

_BLOCK, _SMALL_BLOCK = 128, 32


def token_losses(
    features: Float[Array, "tokens width"],
    words: Float[Array, "vocab width"],
    bias: Float[Array, " vocab"],
    labels: Int[Array, " tokens"],
) -> Float[Array, " tokens"]:
    """Returns each token's cross-entropy, or 0 if it has no label."""

    def score(rows: Array, labels: Array, _: None) -> tuple[Array, None]:
        return _scores(rows, words, bias, labels)[2][:, None], None

    return _over_blocks(score, features, labels, None, 1)[0][:, 0]


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def summed_loss(features: Array, words: Array, bias: Array, labels: Array, z_loss: float) -> Array:
    """Returns the sum of cross-entropy and z-loss over the tokens that have a label."""
    return _with_gradients(features, words, bias, labels, z_loss)[0]


def _with_gradients(
    features: Array, words: Array, bias: Array, labels: Array, z_loss: float
) -> Any:
    """Takes the gradients along with the loss, so that no logit is kept or computed twice."""

    def add(rows: Array, labels: Array, sums: Any) -> tuple[Array, Any]:
        exponentials, log_sum, nats = _scores(rows, words, bias, labels)
        counted = labels != NO_LABEL
        weight = counted * (1 + 2 * z_loss * log_sum) / exponentials.sum(axis=0)
        grads = exponentials * weight - (jnp.arange(len(words))[:, None] == labels)
        loss = nats.sum() + z_loss * jnp.square(log_sum).sum(where=counted)
        more = loss, grads @ rows, grads.sum(axis=1)
        return (words.T @ grads).T, jax.tree.map(jnp.add, sums, more)

    zeros = jnp.zeros((), bias.dtype), jnp.zeros_like(words), jnp.zeros_like(bias)
    by_token, (loss, *grads) = _over_blocks(add, features, labels, zeros, features.shape[1])
    return loss, (by_token, *grads)


summed_loss.defvjp(_with_gradients, lambda _, grads, outer: (*(outer * g for g in grads), None))


def _scores(rows: Array, words: Array, bias: Array, labels: Array) -> tuple[Array, Array, Array]:
    """Returns unnormalized chances as [vocab, token], their log-sum, and the cross-entropy."""
    logits = words @ rows.T + bias[:, None]
    largest = logits.max(axis=0)
    exponentials = jnp.exp(logits - largest)
    log_sum = largest + jnp.log(exponentials.sum(axis=0))
    own = (rows * words[labels]).sum(axis=1) + bias[labels]
    return exponentials, log_sum, jnp.where(labels == NO_LABEL, 0, log_sum - own)


def _over_blocks(
    compute: Callable[[Array, Array, Any], tuple[Array, Any]],
    features: Array,
    labels: Array,
    sums: Any,
    result_width: int,
) -> tuple[Array, Any]:
    """Returns what `compute` gives for each token, and the sums that it passes along."""
    count, wanted = len(labels), (labels != NO_LABEL).sum()
    order = jnp.argsort(labels == NO_LABEL, stable=True)
    rows = jnp.pad(features[order], ((0, -count % _BLOCK), (0, 0)))
    ordered = jnp.pad(labels[order], (0, -count % _BLOCK), constant_values=NO_LABEL)[:, None]

    def step(size: int, i: Array, carry: Any) -> Any:
        block = Block(i * size, size)
        result, sums = compute(block.read(rows), block.read(ordered)[:, 0], carry[1])
        return block.write(carry[0], result), sums

    # Less than half a block is left to small ones.
    whole, carry = (wanted + _BLOCK // 2) // _BLOCK, (jnp.zeros((len(rows), result_width)), sums)
    carry = jax.lax.fori_loop(0, whole, functools.partial(step, _BLOCK), carry)
    small = whole * (_BLOCK // _SMALL_BLOCK), -(-wanted // _SMALL_BLOCK)
    results, sums = jax.lax.fori_loop(*small, functools.partial(step, _SMALL_BLOCK), carry)
    return results[jnp.argsort(order)], sums
