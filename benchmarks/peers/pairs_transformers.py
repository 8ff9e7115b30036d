"""Times Transformers' fine-tuning on pairs: all of GPT-2, or adapters in a chat template.

Arguments: the workload as JSON and the number of steps. Prints each step's seconds as a JSON list.
"""

import csv
import json
import random
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from torch_device import DEVICE, now


def encoded(tokenizer: Any, question: str, answer: str) -> list[list[int]]:
    end = [tokenizer.eos_token_id]
    prompt = tokenizer.encode(question) + end
    if tokenizer.chat_template:
        turns = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(turns, add_generation_prompt=True)
    return [prompt, tokenizer.encode(answer) + end]


def padded(batch: list[list[list[int]]]) -> dict[str, Any]:
    ids = torch.zeros(len(batch), max(len(q + a) for q, a in batch), dtype=torch.long)
    labels = torch.full_like(ids, -100)
    for row, (question, answer) in enumerate(batch):
        ids[row, : len(question + answer)] = torch.tensor(question + answer)
        labels[row, len(question) : len(question + answer)] = torch.tensor(answer)
    return {"input_ids": ids.to(DEVICE), "labels": labels.to(DEVICE)}


def build(workload: dict[str, Any]) -> Any:
    config = transformers.AutoConfig.from_pretrained(workload["model"])
    config.attn_pdrop = config.embd_pdrop = config.resid_pdrop = 0
    model = transformers.AutoModelForCausalLM.from_pretrained(
        workload["model"], config=config, attn_implementation="sdpa", dtype=torch.float32
    )
    blocks = model.transformer.h if config.model_type == "gpt2" else model.model.layers
    if workload["compiled"]:  # The blocks share one compilation, for rows of any length.
        model.loss_function = torch.compile(model.loss_function, dynamic=True)
    if workload["rank"]:
        import peft

        adapters = peft.LoraConfig(r=workload["rank"], target_modules="all-linear")
        model = peft.get_peft_model(model, adapters)
    for block in blocks if workload["compiled"] else ():
        block.compile(dynamic=True)
    return model.to(DEVICE).train()


def main() -> None:
    workload, seconds, draws = json.loads(sys.argv[1]), [], random.Random(0)
    model = build(workload)
    tokenizer = transformers.AutoTokenizer.from_pretrained(workload["model"])
    with Path(workload["data"]).open(newline="") as file:
        pairs = list(csv.reader(file))[1:]
    trained = [weights for weights in model.parameters() if weights.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=2e-4, fused=True)
    for _ in range(int(sys.argv[2])):
        start = now()
        batch = [encoded(tokenizer, *pair) for pair in draws.sample(pairs, workload["pairs"])]
        with torch.autocast(DEVICE, torch.bfloat16, enabled=workload["dtype"] == "bfloat16"):
            loss = model(**padded(batch), use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(now() - start)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
