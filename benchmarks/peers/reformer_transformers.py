"""Times Transformers' Reformer on the `reformer` workload. Runs in the peers' environment.

Arguments: the workload as JSON, the number of steps, and `eager`, `chunked` or `compiled`. Prints
each step's seconds as a JSON list.
"""

import json
import sys

import torch
import transformers
from torch_device import DEVICE, now


def main() -> None:
    workload, steps = json.loads(sys.argv[1]), int(sys.argv[2])
    config = transformers.ReformerConfig(
        is_decoder=True,
        use_cache=False,
        vocab_size=workload["vocab_size"],
        attn_layers=workload["attention"],
        hidden_size=workload["width"],
        feed_forward_size=workload["ff_width"],
        num_attention_heads=workload["heads"],
        attention_head_size=workload["head_size"],
        max_position_embeddings=workload["length"],
        axial_pos_shape=workload["axial_shape"],
        axial_pos_embds_dim=workload["axial_widths"],
        local_attn_chunk_length=workload["chunk"],
        lsh_attn_chunk_length=workload["chunk"],
        num_buckets=workload["buckets"],
        num_hashes=workload["rounds"],
        hidden_dropout_prob=0.0,
        local_attention_probs_dropout_prob=0.0,
        lsh_attention_probs_dropout_prob=0.0,
        chunk_size_feed_forward=2048 if sys.argv[3] == "chunked" else 0,
    )
    model = transformers.ReformerModelWithLMHead(config).to(DEVICE).train()
    if sys.argv[3] == "compiled":  # The reversible loop around them cannot be traced.
        for layer in model.reformer.encoder.layers:
            layer.attention.compile()
            layer.feed_forward.compile()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)
    seconds = []
    for _ in range(steps):
        tokens = torch.randint(2, workload["vocab_size"], (1, workload["length"]), device=DEVICE)
        start = now()
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(now() - start)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
