"""The frequencies of rotary positions, and Llama 3's stretching of the slow ones."""

import numpy as np

from longloom.gpt2_qa.config import ModelConfig


def frequencies(config: ModelConfig) -> np.ndarray:
    """Returns the radians by which each pair of features turns from one position to the next."""
    return (_plain(config) / slowing(config)).astype(np.float32)


def slowing(config: ModelConfig) -> np.ndarray:
    """Returns what each frequency is divided by.

    That goes by the turns that it makes in the first trained context: the whole factor for few
    turns, 1 for many, and a blend in between.
    """
    plain = _plain(config)
    if not config.rope_scaling:
        return np.ones_like(plain)
    factor, few, many, context = config.rope_scaling
    kept = np.clip((plain * context / (2 * np.pi) - few) / (many - few), 0, 1)
    return 1 / (kept + (1 - kept) / factor)


def _plain(config: ModelConfig) -> np.ndarray:
    return config.rope_theta ** -(np.arange(0, config.head_width, 2) / config.head_width)
