"""Gives a PyTorch peer what JAX gives our side: the GPU if there is one, and no denormals."""

import time

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

# Denormals are slow on Intel. Threads inherit the setting, so it precedes any operation.
torch.set_flush_denormal(True)


def now() -> float:
    """Returns the time once the device has finished."""
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()
