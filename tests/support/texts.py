"""Made-up text for tests."""

import random

_WORDS = ["warp", "weft", "loom", "shuttle", "thread", "the", "a", "weaves", "spins", "naïve", "糸"]


def prose(words, seed=0):
    draws = random.Random(seed)
    return "".join(draws.choice(_WORDS) + draws.choice("     \n") for _ in range(words))


def write_documents(folder, texts):
    folder.mkdir(parents=True, exist_ok=True)
    for i, text in enumerate(texts):
        (folder / f"{i:04}.txt").write_bytes(text.encode())
    return folder
