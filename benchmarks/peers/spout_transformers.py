"""Times a training step of Transformers' GPTSAN on the `spout_lm` workload.

Arguments: the config as JSON, an .npz of batches, the number of steps, and `eager` or `compiled`.
Prints each step's seconds as a JSON list.
"""

import json
import sys

import numpy as np
import torch
from torch_device import DEVICE, now
from transformers import GPTSanJapaneseConfig, GPTSanJapaneseForConditionalGeneration


def main() -> None:
    config = GPTSanJapaneseConfig(**json.loads(sys.argv[1]), initializer_factor=1.0)
    model, batches = (
        GPTSanJapaneseForConditionalGeneration(config).to(DEVICE).train(),
        np.load(sys.argv[2]),
    )
    if sys.argv[4] == "compiled":
        model.compile()
    optimizer, seconds = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True), []
    inputs, labels, prefix = (
        torch.tensor(batches[name], device=DEVICE) for name in ("x", "y", "prefix")
    )
    for step in range(int(sys.argv[3])):
        start = now()
        loss = model(inputs[step], token_type_ids=prefix, labels=labels[step], use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(now() - start)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
