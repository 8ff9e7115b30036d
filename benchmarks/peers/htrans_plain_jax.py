"""Times the `htrans` workload as Meliad formulates it, in plain JAX.

Each window of queries meets two windows of keys, and the T5 bias is gathered for every pair.
Arguments: the workload as JSON, the number of steps, and XLA's options as JSON.
Prints each step's seconds as a JSON list.
"""

import json
import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

SIZES = json.loads(sys.argv[1])
WIDTH, HEADS, SIZE, WINDOW = (SIZES[name] for name in ("width", "heads", "head_size", "window"))
DISTANCE = WINDOW + np.arange(WINDOW)[:, None] - np.arange(2 * WINDOW)
FAR = 16 + np.int32(16 * np.log(np.maximum(DISTANCE, 1) / 16) / np.log(8))
BUCKETS = np.where(DISTANCE < 16, np.maximum(DISTANCE, 0), np.minimum(FAR, 31))


def initial() -> dict[str, Any]:
    draws, inner, hidden = np.random.default_rng(0), HEADS * SIZE, SIZES["ff_width"]
    shapes = {"q": (WIDTH, inner), "k": (WIDTH, inner), "v": (WIDTH, inner), "o": (inner, WIDTH)}
    shapes |= {"up": (WIDTH, hidden), "down": (hidden, WIDTH), "bias": (32, HEADS)}
    ones = {"scale": jnp.ones(HEADS), "norm": jnp.ones(WIDTH), "mlp_norm": jnp.ones(WIDTH)}
    layers = [
        {name: jnp.float32(draws.normal(0, s[0] ** -0.5, s)) for name, s in shapes.items()} | ones
        for _ in range(SIZES["layers"])
    ]
    table = jnp.float32(draws.normal(size=(SIZES["vocab_size"], WIDTH)))
    return {"layers": layers, "table": table, "norm": jnp.ones(WIDTH)}


def norm(x: Any, scale: Any) -> Any:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6) * scale


def unit(x: Any) -> Any:
    return x * jax.lax.rsqrt(jnp.sum(x * x, axis=-1, keepdims=True) + 1e-6)


def layer(w: Any, x: Any, cache: Any) -> Any:
    u = norm(x, w["norm"])
    q, k, v = ((u @ w[name]).reshape(-1, WINDOW, HEADS, SIZE) for name in "qkv")
    q, k, bias, blocks = unit(q), unit(k), w["bias"].T[:, BUCKETS], []
    for i in range(len(q)):
        keys, values = jnp.concatenate([cache[0], k[i]]), jnp.concatenate([cache[1], v[i]])
        scores = (jnp.einsum("qhd,khd->hqk", q[i], keys) + bias) * w["scale"][:, None, None]
        weights = jax.nn.softmax(jnp.where((DISTANCE > 0) & (DISTANCE <= WINDOW), scores, -1e6))
        blocks.append(jnp.einsum("hqk,khd->qhd", weights, values))
        cache = k[i], v[i]
    x += jnp.concatenate(blocks).reshape(len(x), -1) @ w["o"]
    return x + jax.nn.relu(norm(x, w["mlp_norm"]) @ w["up"]) @ w["down"], cache


def loss(weights: Any, caches: Any, tokens: Any) -> Any:
    x, after = weights["table"][tokens], []
    for w, cache in zip(weights["layers"], caches, strict=True):
        x, cache = layer(w, x, cache)
        after.append(cache)
    logits = norm(x, weights["norm"]) @ weights["table"].T / SIZES["vocab_size"] ** 0.5
    return optax.softmax_cross_entropy_with_integer_labels(logits[:-1], tokens[1:]).sum(), after


def main() -> None:
    optimizer = optax.adafactor(0.01, momentum=0.9)

    def step(weights: Any, slots: Any, caches: Any, tokens: Any) -> Any:
        grads, caches = jax.grad(loss, has_aux=True)(weights, caches, tokens)
        updates, slots = optimizer.update(grads, slots, weights)
        return optax.apply_updates(weights, updates), slots, caches

    jitted, weights = jax.jit(step, compiler_options=json.loads(sys.argv[3])), initial()
    caches = [(jnp.zeros((WINDOW, HEADS, SIZE)),) * 2] * SIZES["layers"]
    state, draws, seconds = (weights, optimizer.init(weights), caches), np.random.default_rng(0), []
    for _ in range(int(sys.argv[2])):
        tokens = draws.integers(1, SIZES["vocab_size"], SIZES["segment"], np.int32)
        start = time.perf_counter()
        state = jax.block_until_ready(jitted(*state, tokens))
        seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
