"""Times Trax's ReformerLM on the `reformer` workload.

Arguments: the workload as JSON and the number of steps. Prints each step's seconds as a JSON list.
"""

import functools
import json
import sys
import time

import jax
import numpy as np
import trax
from trax import layers


def main() -> None:
    workload, steps = json.loads(sys.argv[1]), int(sys.argv[2])
    chunks = {"chunk_len": workload["chunk"], "n_chunks_before": 1}
    kinds = {
        "local": functools.partial(layers.SelfAttention, **chunks),
        "lsh": functools.partial(
            layers.LSHSelfAttention,
            n_buckets=workload["buckets"],
            n_hashes=workload["rounds"],
            **chunks,
        ),
    }
    model = trax.models.ReformerLM(
        workload["vocab_size"],
        d_model=workload["width"],
        d_ff=workload["ff_width"],
        d_attention_key=workload["head_size"],
        d_attention_value=workload["head_size"],
        n_layers=len(workload["attention"]),
        n_heads=workload["heads"],
        dropout=0.0,
        max_len=workload["length"],
        attention_type=[kinds[kind] for kind in workload["attention"]],
        pos_type="axial",
        pos_axial_shape=tuple(workload["axial_shape"]),
        pos_d_axial_embs=tuple(workload["axial_widths"]),
        ff_activation=layers.Relu,
    )
    random = np.random.default_rng(0)

    def batch() -> tuple[np.ndarray, ...]:
        tokens = random.integers(2, workload["vocab_size"], (1, workload["length"]), np.int32)
        return tokens, tokens, np.ones(tokens.shape, np.float32)

    with_loss = layers.Serial(model, layers.WeightedCategoryCrossEntropy())
    with_loss.init(trax.shapes.signature(batch()))
    optimizer = trax.optimizers.Adam(1e-3)
    optimizer.tree_init(with_loss.weights)
    trainer = trax.optimizers.Trainer(with_loss, optimizer)
    seconds = []
    for step in range(steps):
        inputs = batch()
        start = time.perf_counter()
        loss, _ = trainer.one_step(inputs, jax.random.PRNGKey(step), step=step)
        jax.block_until_ready((loss, with_loss.weights))
        seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
