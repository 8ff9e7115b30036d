"""Saves a random Transformers Reformer with its logits, hash matrices and buckets.

Runs in the peers' environment. Arguments: the folder, the file format, and config fields as JSON.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from transformers.models.reformer.modeling_reformer import LSHSelfAttention

folder, storage, fields = Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
torch.manual_seed(0)
config = transformers.ReformerConfig(is_decoder=True, use_cache=False, **fields)
model = transformers.ReformerModelWithLMHead(config).eval()
for name, weight in model.named_parameters():
    spread = 1 if "embeddings" in name else 0.25 if weight.ndim > 1 else 0.05
    torch.nn.init.normal_(weight, mean=float(name.endswith("norm.weight")), std=spread)
model.save_pretrained(folder)
if storage != "safetensors":
    (folder / "model.safetensors").unlink()
    zipped = storage == "zip"
    torch.save(
        model.state_dict(), folder / "pytorch_model.bin", _use_new_zipfile_serialization=zipped
    )


def recorded(function, results):
    def record(*arguments, **options):
        results.append(function(*arguments, **options))
        return results[-1]

    return record


rotations, buckets = [], []
ids = torch.randint(2, config.vocab_size, (2, 96))
torch.randn = recorded(torch.randn, rotations)
LSHSelfAttention._hash_vectors = recorded(LSHSelfAttention._hash_vectors, buckets)
with torch.no_grad():
    logits = model(torch.nn.functional.pad(ids[:, :-1], (1, 0))).logits
arrays = {
    "ids": ids,
    "logits": logits,
    "rotations": torch.stack(rotations),
    "buckets": torch.stack(buckets),
}
np.savez(folder / "reference.npz", **{name: array.numpy() for name, array in arrays.items()})
