"""The loss over the vocabulary, a block of labelled tokens at a time.

No more than one block's logits exist at once. A CPU never computes the blocks without a label.
The products are taken in the precision of `features`, and summed in that of the weights.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from longloom.common.nn.blocks import TimeBlock, fold
from longloom.common.nn.tiling import tiling
from longloom.datasets.gptsan.layout import NO_LABEL


def token_losses(
    features: Float[Array, "tokens width"],
    words: Float[Array, "vocab width"],
    bias: Float[Array, " vocab"],
    labels: Int[Array, " tokens"],
) -> Float[Array, " tokens"]:
    """Returns each token's cross-entropy, or 0 if it has no label."""
    words = words.astype(features.dtype)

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
    words, product = words.astype(features.dtype), functools.partial(_product, like=bias)
    # XLA would fold the transposition into each product, and take a slower kernel for that.
    by_width = jax.lax.optimization_barrier(words.T)

    def add(rows: Array, labels: Array, sums: Any) -> tuple[Array, Any]:
        exponentials, log_sum, nats = _scores(rows, words, bias, labels)
        counted = labels != NO_LABEL
        weight = (counted * (1 + 2 * z_loss * log_sum) / exponentials.sum(axis=0))[:, None]
        loss = nats.sum() + z_loss * jnp.square(log_sum).sum(where=counted)
        narrow, weighted = exponentials.astype(rows.dtype), (rows * weight).astype(rows.dtype)
        more = loss, product(narrow, weighted), exponentials @ weight[:, 0]
        of_rows = jax.lax.optimization_barrier(product(by_width, narrow)).T * weight
        return of_rows, jax.tree.map(jnp.add, sums, more)

    # The labels' own part of each gradient needs no product.
    counted = labels != NO_LABEL
    of_words = jnp.zeros_like(words, bias.dtype).at[labels].add(-features * counted[:, None])
    start = jnp.zeros((), bias.dtype), of_words, jnp.zeros_like(bias).at[labels].add(-1.0 * counted)
    by_token, (loss, *grads) = _over_blocks(add, features, labels, start, features.shape[1])
    of_features = by_token - words[labels] * counted[:, None]
    return loss, (of_features.astype(features.dtype), *grads)


def _backward(z_loss: float, grads: Any, outer: Array) -> Any:
    return *((outer * grad).astype(grad.dtype) for grad in grads), None


summed_loss.defvjp(_with_gradients, _backward)


def _product(left: Array, right: Array, like: Array) -> Array:
    return jnp.matmul(left, right, preferred_element_type=like.dtype)


def _scores(rows: Array, words: Array, bias: Array, labels: Array) -> tuple[Array, Array, Array]:
    """Returns unnormalized probs as [vocab, token], their log-sum, and the cross-entropy."""
    logits = _product(words, rows.T, bias) + bias[:, None]
    largest = logits.max(axis=0)
    exponentials = jnp.exp(logits - largest)
    log_sum = largest + jnp.log(exponentials.sum(axis=0))
    own = (rows.astype(bias.dtype) * words[labels]).sum(axis=1) + bias[labels]
    return exponentials, log_sum, jnp.where(labels == NO_LABEL, 0, log_sum - own)


def _over_blocks(
    compute: Callable[[Array, Array, Any], tuple[Array, Any]],
    features: Array,
    labels: Array,
    sums: Any,
    result_width: int,
) -> tuple[Array, Any]:
    """Returns what `compute` gives for each token, and the sums that it passes along."""
    sizes = tiling().loss_tokens

    def visit(rows: Array, labels: Array, block: TimeBlock, carry: Any) -> Any:
        result, sums = compute(block.read(rows), block.read(labels[:, None])[:, 0], carry[1])
        return block.write(carry[0], result), sums

    if not tiling().loops_over_cache_blocks:
        start = jnp.zeros((len(labels), result_width)), sums
        return fold(functools.partial(visit, features, labels), start, len(labels), sizes[0])

    count, wanted = len(labels), (labels != NO_LABEL).sum()
    order = jnp.argsort(labels == NO_LABEL, stable=True)
    padding = 0, -count % sizes[-1]
    rows = jnp.pad(features[order], (padding, (0, 0)))
    ordered = jnp.pad(labels[order], padding, constant_values=NO_LABEL)

    def step(size: int, i: Array, carry: Any) -> Any:
        return visit(rows, ordered, TimeBlock(i * size, size), carry)

    carry, done = (jnp.zeros((len(rows), result_width)), sums), jnp.int32(0)
    wanted += -wanted % sizes[-1]
    for size in (size for size in sizes if size <= len(rows)):
        carry = jax.lax.fori_loop(
            done // size, wanted // size, functools.partial(step, size), carry
        )
        done = wanted // size * size
    return carry[0][jnp.argsort(order)], carry[1]
