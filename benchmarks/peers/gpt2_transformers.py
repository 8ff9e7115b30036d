"""Times Transformers' GPT-2 on the `gpt2_pairs` or `gpt2_generate` workload.

Arguments: the workload as JSON and the number of steps. Prints each step's seconds as a JSON list.
"""

import csv
import json
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch_device import DEVICE, now


def fine_tune(model: Any, tokenizer: Any, workload: dict[str, Any]) -> Iterator[None]:
    with Path(workload["data"]).open(newline="") as file:
        pairs = list(csv.reader(file))[1:]
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=2e-4, fused=True)
    end, draws = [tokenizer.eos_token_id], random.Random(0)
    while True:
        batch = [
            [tokenizer.encode(s) + end for s in p] for p in draws.sample(pairs, workload["pairs"])
        ]
        ids = torch.zeros(len(batch), max(len(q + a) for q, a in batch), dtype=torch.long)
        labels = torch.full_like(ids, -100)
        for row, (question, answer) in enumerate(batch):
            ids[row, : len(question + answer)] = torch.tensor(question + answer)
            labels[row, len(question) : len(question + answer)] = torch.tensor(answer)
        model(input_ids=ids.to(DEVICE), labels=labels.to(DEVICE), use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        yield


def decode(model: Any, tokenizer: Any, workload: dict[str, Any]) -> Iterator[None]:
    inputs, count = (
        tokenizer(workload["prompt"], return_tensors="pt").to(DEVICE),
        workload["tokens"],
    )
    while True:
        with torch.inference_mode():
            model.eval().generate(**inputs, min_new_tokens=count, max_new_tokens=count)
        yield


def main() -> None:
    workload, seconds = json.loads(sys.argv[1]), []
    model = transformers.GPT2LMHeadModel.from_pretrained(
        workload["model"], attn_implementation="sdpa", attn_pdrop=0, embd_pdrop=0, resid_pdrop=0
    ).to(DEVICE)
    tokenizer = transformers.AutoTokenizer.from_pretrained(workload["model"])
    steps = (fine_tune if "data" in workload else decode)(model, tokenizer, workload)
    for _ in range(int(sys.argv[2])):
        start = now()
        next(steps)
        seconds.append(now() - start)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
