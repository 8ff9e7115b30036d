"""Times Transformers' greedy decoding.

Arguments: the model, the prompt, the tokens of an answer, and the number of answers. Prints a line
after the first token, and then each answer's seconds as a JSON list.
"""

import json
import sys

import torch
import transformers
from torch_device import DEVICE, now


@torch.inference_mode()
def main(name: str, prompt: str, tokens: str, answers: str) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, attn_implementation="sdpa")
    inputs = transformers.AutoTokenizer.from_pretrained(name)(prompt, return_tensors="pt")
    model.to(DEVICE).generate(**inputs.to(DEVICE), max_new_tokens=1)
    print("First output.", flush=True)
    seconds = []
    for _ in range(int(answers)):
        start = now()
        model.generate(**inputs, min_new_tokens=int(tokens), max_new_tokens=int(tokens))
        seconds.append(now() - start)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
