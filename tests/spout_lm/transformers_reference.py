"""Runs a GPTSAN in Transformers, and saves its logits. Needs the peers' environment."""

import sys
from pathlib import Path

import numpy as np
import torch
from transformers import GPTSanJapaneseConfig, GPTSanJapaneseForConditionalGeneration

SIZES = {"vocab_size": 50, "max_position_embeddings": 12, "d_model": 16, "d_ff": 24, "d_ext": 20}
SIZES |= {"d_spout": 6, "num_switch_layers": 2, "num_ext_layers": 2, "num_heads": 2}


def make(folder, safetensors):
    torch.manual_seed(0)
    made = GPTSanJapaneseForConditionalGeneration(GPTSanJapaneseConfig(**SIZES, num_experts=3))
    for weights in [*made.parameters(), made.final_logits_bias]:
        weights.data = 0.4 * torch.randn_like(weights)
    made.save_pretrained(folder, safe_serialization=safetensors)
    if not safetensors:  # As GPTSAN's converter spells them.
        state = {k.replace(".spout.", ".sqout."): v for k, v in made.state_dict().items()}
        torch.save(state, Path(folder, "pytorch_model.bin"))
    return made


@torch.no_grad()
def main(action, folder, output):
    if action == "load":
        model = GPTSanJapaneseForConditionalGeneration.from_pretrained(folder).eval()
    else:
        model = make(folder, action == "safetensors").eval()
    ids, spout = torch.arange(12)[None] * 3, torch.linspace(0, 1, 6)[None]
    cases = {
        "plain": {},
        "prefix": {"token_type_ids": (torch.arange(12)[None] < 5).long()},
        "spout": {"spout": spout, "attention_mask": torch.ones(1, 12)},
    }
    logits = {name: model(ids, **case, use_cache=False).logits[0] for name, case in cases.items()}
    np.savez(output, ids=ids[0], vector=spout[0], **logits)


if __name__ == "__main__":
    main(*sys.argv[1:])
