"""Makes tiny random models in Transformers, or loads ours. Needs the peers' environment."""

import json
import sys

import numpy as np
import peft
import torch
import transformers


def make(folder, config):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**config, initializer_range=0.2)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for weights in model.parameters():
        weights.data += 0.1 * torch.randn_like(weights)
    model.to(torch.bfloat16).save_pretrained(folder, max_shard_size="20KB")


def main(jobs, chat, output):
    found = {}
    for name, job in jobs.items():
        if "config" in job:
            make(job["model"], job["config"])
        model = transformers.AutoModelForCausalLM.from_pretrained(job["model"], dtype="float32")
        if "adapters" in job:
            model = peft.PeftModel.from_pretrained(model, job["adapters"])
        tokenizer = transformers.AutoTokenizer.from_pretrained(job.get("adapters", job["model"]))
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        with torch.no_grad():
            found[f"{name} ids"], found[f"{name} logits"] = ids[0], model.eval()(ids).logits[0]
    np.savez(output, **found)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), json.loads(sys.argv[2]), sys.argv[3])
