"""A tiny byte-level BPE in GPT-2's two files."""

import json

PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
MERGES = ["w e", "Ġ we", "l o", "lo o"]


def write_byte_pairs(folder):
    tokens = [*map(chr, PRINTABLE), *map(chr, range(256, 324))]
    tokens += [merge.replace(" ", "") for merge in MERGES] + ["<|endoftext|>"]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *MERGES, ""]))
    return folder
