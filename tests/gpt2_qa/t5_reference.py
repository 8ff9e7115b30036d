"""Makes a tiny Flan-T5, and saves its logits after `(` for some prompts. Needs the peers."""

import json
import sys

import numpy as np
import tokenizers
import torch
import transformers


def main(folder, prompts, output):
    splitter = tokenizers.pre_tokenizers.Whitespace()
    found = {word for prompt in prompts for word, _ in splitter.pre_tokenize_str(prompt)}
    words = ["<pad>", "</s>", "<unk>", *"ABCDEF", *sorted(found - set("ABCDEF"))]
    ids = {word: i for i, word in enumerate(words)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, "<unk>"))
    tokenizer.pre_tokenizer = splitter
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "$A </s>", special_tokens=[("</s>", 1)]
    )
    tokenizer.save(f"{folder}/tokenizer.json")
    torch.manual_seed(0)
    sizes = {"d_model": 32, "d_kv": 8, "num_heads": 3, "d_ff": 48, "vocab_size": len(words)}
    config = transformers.T5Config(
        num_layers=3,
        num_decoder_layers=2,
        feed_forward_proj="gated-gelu",
        tie_word_embeddings=False,
        decoder_start_token_id=0,
        **sizes,
    )
    model = transformers.T5ForConditionalGeneration(config).eval()
    for name, weights in model.named_parameters():
        spread = 1 if "bias" in name else 0.2 if "norm" in name else 0
        weights.data += spread * torch.randn_like(weights)
    model.lm_head.weight.data *= 0.2
    model.save_pretrained(folder)
    start = torch.tensor([[0, ids["("]]])
    with torch.no_grad():
        rows = (torch.tensor([tokenizer.encode(prompt).ids]) for prompt in prompts)
        np.save(output, [model(row, decoder_input_ids=start).logits[0, -1] for row in rows])


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]), sys.argv[3])
