"""How finely work is cut on each platform. No tiling changes what a model computes.

A CPU is fastest on blocks that fit its cache. An accelerator pays for every trip of a loop, and
needs large products to be kept busy.
"""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator

import jax


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tiling:
    loops_over_cache_blocks: bool
    """Whether loops that only serve a cache are kept, even if their length depends on the data."""
    blocks_per_trip: int
    """In a long loop. While one block is between its products, another keeps the cores busy."""
    reformer_blocks: int
    """A Reformer's block has this many times `model.block_tokens`."""
    window_queries: int
    """The fewest queries that share their keys in a sliding window."""
    memory_queries: int
    """The queries that search a kNN memory at a time."""
    loss_tokens: tuple[int, ...]
    """The tokens whose logits exist at a time. Each size divides the one before it."""
    vocabulary_step: int
    """Logits are computed for a multiple of this many ids. Matrix units are slow on odd sizes."""
    words_per_trip: int
    """In the loop of an LSTM."""


_CPU = Tiling(
    loops_over_cache_blocks=True,
    blocks_per_trip=2,
    reformer_blocks=1,
    window_queries=32,
    memory_queries=64,
    loss_tokens=(384, 96, 32),  # Large blocks multiply fastest, and small ones waste least.
    vocabulary_step=1,
    words_per_trip=1,
)
_ACCELERATOR = Tiling(
    loops_over_cache_blocks=False,
    blocks_per_trip=1,
    reformer_blocks=64,
    window_queries=128,
    memory_queries=256,
    loss_tokens=(8192,),
    vocabulary_step=128,
    words_per_trip=4,
)
_platform = contextvars.ContextVar[str | None]("platform", default=None)


@contextlib.contextmanager
def tracing_for(name: str) -> Iterator[None]:
    """What is traced meanwhile is meant for `cpu`, `gpu` or `tpu`. The outermost choice counts."""
    token = _platform.set(_platform.get() or name)
    try:
        yield
    finally:
        _platform.reset(token)


def platform() -> str:
    return _platform.get() or jax.default_backend()


def tiling() -> Tiling:
    return _CPU if platform() == "cpu" else _ACCELERATOR
