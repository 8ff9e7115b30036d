"""Guesses the next tokens from the text so far, for a model to check in one pass."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_CONTEXTS = (6, 4, 2)


def find_draft(history: list[int], length: int) -> list[int]:
    """Returns what followed the last few ids where they last stood, or nothing."""
    ids = np.array(history)
    for context in (context for context in _CONTEXTS if context < len(ids)):
        is_same = (sliding_window_view(ids[:-1], context) == ids[-context:]).all(axis=1)
        if is_same.any():
            return np.resize(ids[np.flatnonzero(is_same)[-1] + context :], length).tolist()
    return []
