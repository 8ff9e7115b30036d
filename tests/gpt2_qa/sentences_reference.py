"""Makes a tiny MPNet, and saves the mean of its states for some texts. Needs the peers."""

import json
import string
import sys

import numpy as np
import torch
import transformers


def main(folder, texts, output):
    pieces = ["<s>", "<pad>", "</s>", "[UNK]", "<mask>", *string.ascii_lowercase, *".?"]
    with open(f"{folder}/vocab.txt", "w") as file:  # noqa: PTH123
        file.write("\n".join([*pieces, *(f"##{x}" for x in string.ascii_lowercase)]))
    tokenizer = transformers.MPNetTokenizerFast(f"{folder}/vocab.txt")
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 48}
    config = transformers.MPNetConfig(vocab_size=64, num_hidden_layers=2, **sizes)
    model = transformers.MPNetModel(config).eval()
    for weights in model.parameters():
        weights.data += 0.2 * torch.randn_like(weights)
    model.encoder.relative_attention_bias.weight.data *= 10
    model.save_pretrained(folder)
    with torch.no_grad():
        means = [model(**tokenizer(x, return_tensors="pt"))[0][0].mean(0) for x in texts]
    np.save(output, torch.nn.functional.normalize(torch.stack(means)))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]), sys.argv[3])
