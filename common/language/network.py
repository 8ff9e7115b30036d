"""What scoring and sampling ask of a language model, and a trained one with its tokenizer."""

import dataclasses
from typing import Any, Protocol

from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from longloom.common.parameters import Blueprint, Parameters
from longloom.tokenize.tokenizer import Tokenizer


class Network(Protocol):
    """Sampling needs `empty_cache` and `decode`, and scoring in windows needs `score`."""

    def score(
        self, tokens: Int[Array, "batch time"], real: Bool[Array, "batch time"]
    ) -> Float[Array, "batch time"]:
        """Returns each token's loss in nats, given those before it in its row."""

    def empty_cache(self, batch: int, capacity: int) -> Any:
        """Returns the state with which `decode` starts rows of up to `capacity` tokens."""

    def decode(
        self, previous: Int[Array, " batch"], cache: Any
    ) -> tuple[Float[Array, "batch vocab"], Any]:
        """Returns the logits of the next token. At the first position, `previous` is id 0."""

    def prefill(self, previous: Int[Array, "batch time"], cache: Any) -> Any:
        """Returns the cache after `decode` of each of these tokens, much sooner."""


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class LanguageModel:
    """A checkpoint, loaded and ready for `evaluate` and `generate`."""

    blueprint: Blueprint[Any]
    """Binds parameters to a `Network`."""
    parameters: Parameters = dataclasses.field(repr=False)
    tokenizer: Tokenizer
    mesh: Mesh
    step: int
    trained_length: int | None
    """None if the model carries state along, and so has no longest length."""
    position_limit: int
    start_token: bool = True
    """If False, decoding starts with the prompt's first token instead of id 0."""
    prefill_length: int | None = None
    """How many tokens of a prompt `Network.prefill` takes at once, if the model has it."""
    caveat: str | None = None
    """What makes this model's loss less than a true code length, if anything does."""
