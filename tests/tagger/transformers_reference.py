"""Run by the peers: MODEL SENTENCES OUTPUT [KIND]. With KIND, it first makes a small model."""

import json
import sys
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers


def make(folder, kind):
    marks = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"]
    letters = [prefix + x for prefix in ("", "##") for x in "abdegiklmnotu"]
    pieces = {piece: i for i, piece in enumerate(marks + letters)}
    library = tokenizers.Tokenizer(tokenizers.models.WordPiece(pieces, unk_token="[UNK]"))
    library.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    library.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    transformers.PreTrainedTokenizerFast(tokenizer_object=library).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 24, "max_position_embeddings": 64, "initializer_range": 0.3}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(pieces), pad_token_id=1, **sizes
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForMaskedLM.from_config(config)
    for name, weights in model.named_parameters():
        if "bias" in name or "LayerNorm" in name:
            weights.data += 0.2 * torch.randn_like(weights)
    model.save_pretrained(folder)


def main(name, sentences, output, kind=None):
    if kind:
        make(name, kind)
    model = transformers.AutoModel.from_pretrained(name).eval()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(Path(name, "tokenizer.json"))
    )
    vectors = []
    for words in json.loads(sentences):
        encoded = tokenizer(words, is_split_into_words=True, return_tensors="pt")
        with torch.no_grad():
            states = torch.cat(model(encoded.input_ids, output_hidden_states=True).hidden_states)
        owners = np.array(encoded.word_ids())
        vectors += [states.numpy()[:, owners == i].mean(axis=1) for i in range(len(words))]
    np.save(output, np.stack(vectors, axis=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
