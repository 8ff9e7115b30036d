"""Chooses what is held out of training. Changing the choice would change runs that resume."""

import numpy as np


def held_out_groups(sizes: np.ndarray, wanted: int, largest: int | None = None) -> np.ndarray:
    """Marks the first groups, until they have the `wanted` size together.

    A group is what must share its fate, such as the copies of a document. One that is larger than
    `largest`, by default all that is wanted, stays in training.
    """
    eligible = sizes <= (wanted if largest is None else largest)
    before = np.cumsum(sizes * eligible) - sizes
    return eligible & (before < wanted)
