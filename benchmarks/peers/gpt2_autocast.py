"""Times Transformers' GPT-2 124M on full rows, in bfloat16 with float32 weights.

Arguments: the workload as JSON and the number of steps. Prints each step's seconds as a JSON list.
"""

import json
import sys

import torch
import transformers
from torch_device import DEVICE, now


def main() -> None:
    workload, seconds = json.loads(sys.argv[1]), []
    config = transformers.GPT2Config(
        vocab_size=workload["vocab_size"], attn_pdrop=0, embd_pdrop=0, resid_pdrop=0
    )
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="sdpa")
    optimizer = torch.optim.AdamW(model.to(DEVICE).train().parameters(), lr=2e-4, fused=True)
    forward = torch.compile(model) if workload["compiled"] else model
    for _ in range(int(sys.argv[2])):
        ids = torch.randint(256, (workload["rows"], workload["length"]), device=DEVICE)
        start = now()
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = forward(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(now() - start)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
