"""Runs a GPT-2 in Transformers, and saves its logits and answers. Needs the peers' environment."""

import json
import sys

import numpy as np
import torch
import transformers


def main(request, output):
    if "config" in request:
        torch.manual_seed(0)
        config = transformers.GPT2Config(**request["config"], initializer_range=0.3)
        made = transformers.GPT2LMHeadModel(config)
        for weights in made.parameters():
            weights.data += 0.1 * torch.randn_like(weights)
        made.save_pretrained(request["model"], safe_serialization=request["safetensors"])
    model = transformers.AutoModelForCausalLM.from_pretrained(request["model"]).eval()
    kind = transformers.GPT2TokenizerFast if "config" in request else transformers.AutoTokenizer
    tokenizer = kind.from_pretrained(request["model"])
    found = {"greedy": [], "beams": []}
    for prompt in request["prompts"]:
        inputs = tokenizer(prompt, return_tensors="pt")
        for name, options in [("greedy", {}), ("beams", {"num_beams": 3})]:
            ids = model.generate(**inputs, **options, **request.get("options", {}))
            new = ids[0, inputs.input_ids.shape[1] :]
            found[name].append(tokenizer.decode(new, skip_special_tokens=True))
    with torch.no_grad():
        logits = model(**inputs).logits[0]
    np.savez(output, ids=inputs.input_ids[0], logits=logits, answers=json.dumps(found))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), sys.argv[2])
