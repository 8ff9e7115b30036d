"""Puts a PyTorch peer on the GPU if there is one, as JAX does for our side."""

import time

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def now() -> float:
    """Returns the time once the device has finished."""
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()
