"""T5's buckets of distances, for each of which a head learns a bias."""

import numpy as np
from jaxtyping import Int

FARTHEST = 128


def t5_buckets(distances: np.ndarray, count: int) -> np.ndarray:
    """Near distances have one each, and far ones share the other half on a logarithmic scale."""
    exact = count // 2
    spread = np.log2(np.maximum(distances, 1) / exact) / np.log2(FARTHEST / exact)
    far = exact + np.floor((count - exact) * spread).astype(int)
    return np.where(distances < exact, distances, np.minimum(far, count - 1))


def two_way_buckets(length: int, count: int) -> Int[np.ndarray, "query key"]:
    """Each direction has half of them."""
    ahead = np.arange(length) - np.arange(length)[:, None]
    return t5_buckets(abs(ahead), count // 2) + count // 2 * (ahead > 0)
