"""What scoring and sampling ask of a language model, and a trained one with its tokenizer."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int

from longloom.common.base.errors import require
from longloom.common.nn.match_index import Candidates
from longloom.common.nn.parameters import AbstractModel, Parameters
from longloom.datasets.qa.chats import Turn
from longloom.datasets.text.matches import Matching
from longloom.tokenize.tokenizer import Tokenizer

DEFAULT_TOKENS = 256

Prompt = str | Sequence[Turn]
NO_IDS = np.zeros(0, np.int32)


class Network(Protocol):
    """All four methods compute one distribution. Each model's tests hold them to that."""

    def score(
        self, tokens: Int[Array, "batch time"], real: Bool[Array, "batch time"]
    ) -> Float[Array, "batch time"]:
        """Returns each token's loss in nats, given those before it in its row.

        A model without a start token cannot predict the first, and gives it 0.
        """

    def empty_cache(self, batch: int, capacity: int) -> Any:
        """Returns the state with which `decode` starts rows of up to `capacity` tokens."""

    def decode(
        self, previous: Int[Array, " batch"], cache: Any
    ) -> tuple[Float[Array, "batch vocab"], Any]:
        """Returns the logits of the next token. At the first position, `previous` is id 0."""

    def prefill(self, previous: Int[Array, "batch time"], cache: Any) -> Any:
        """Returns the cache after `decode` of each of these tokens, without logits."""


class MatchingNetwork(Network, Protocol):
    """It takes matches from beyond its row. Its cache has their index as `matches`."""

    def score(
        self,
        tokens: Int[Array, "batch time"],
        real: Bool[Array, "batch time"],
        candidates: Candidates | None = None,
    ) -> Float[Array, "batch time"]: ...


class PaddedNetwork(Network, Protocol):
    """It reads any number of tokens at once, and passes over negative ids."""

    def extend(
        self, tokens: Int[Array, "batch time"], cache: Any
    ) -> tuple[Float[Array, "batch time width"], Any]:
        """Is `prefill`, and also returns what `logits` takes."""

    def logits(self, x: Float[Array, "*rest width"]) -> Float[Array, "*rest vocab"]: ...


def next_token_losses(
    logits: Float[Array, "batch time vocab"], tokens: Int[Array, "batch time"]
) -> Float[Array, "batch time"]:
    """Returns `Network.score` for logits of which each predicts the token after its own."""
    losses = optax.softmax_cross_entropy_with_integer_labels(logits[:, :-1], tokens[:, 1:])
    return jnp.pad(losses, ((0, 0), (1, 0)))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class LanguageModel:
    """A checkpoint, loaded and ready for `evaluate` and `generate`."""

    abstract_model: AbstractModel[Any]
    network: Callable[[Parameters], Network]
    """Binds parameters."""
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
    """How many tokens of a prompt `Network.prefill` takes at once."""
    left_padding: bool = False
    """Set for a `PaddedNetwork`, which takes whole prompts with padding before them.

    Every array of such a model's cache has rows as its first axis, or no axis.
    """
    output_tables: Sequence[str] = ()
    """The tables that the network reads only by `look_up` and `table_logits`."""
    matching: Matching | None = None
    """Set for a `MatchingNetwork`."""
    min_tokens: int = 0
    eager_end: bool = False
    """Whether the end token is taken, without a draw, when it is the likeliest."""
    caveat: str | None = None
    """What makes this model's loss less than a true code length, if anything does."""

    @property
    def opening(self) -> Sequence[int]:
        """The ids that stand before running text, if the model has no start token."""
        return [] if self.start_token else [self.tokenizer.end_id]

    @property
    def text_tokenizer(self) -> Tokenizer:
        """The tokenizer without any ids that the model adds."""
        return self.tokenizer

    def spelled(self, before: int, ids: list[int]) -> list[int]:
        """Returns the ids that new ones stand for, given the id before them."""
        return ids

    @property
    def has_template(self) -> bool:
        return False

    @property
    def usual_tokens(self) -> int:
        """The most tokens that are added to a prompt, unless the user says."""
        return DEFAULT_TOKENS

    def raw_prompt(self, ids: np.ndarray) -> np.ndarray:
        """Returns what the model reads in order to continue just these ids."""
        return ids

    def framed(self, ids: np.ndarray) -> np.ndarray:
        """Returns what the model reads for the ids of a prompt."""
        return self.raw_prompt(ids)

    def prompt_ids(self, prompt: Prompt, lead: np.ndarray = NO_IDS) -> np.ndarray:
        """A model that knows no conversations continues their turns, a line for each."""
        text = prompt if isinstance(prompt, str) else "\n".join(turn.text for turn in prompt)
        return self.framed(np.append(lead, self.tokenizer.encode(text)))

    def usual_start(self) -> np.ndarray:
        """Returns the ids that prompts start with, whatever they say."""
        first, second = (self.prompt_ids(text) for text in ("a", "7"))
        length = min(len(first), len(second))
        return first[: np.argmin(np.append(first[:length] == second[:length], False))]

    def frame(
        self, prompt: Prompt, max_tokens: int | None, lead: np.ndarray = NO_IDS
    ) -> tuple[np.ndarray, int]:
        """Returns what the model reads for a prompt, and how many tokens it may add."""
        return self._with_room(self.prompt_ids(prompt, lead), max_tokens)

    def _with_room(self, ids: np.ndarray, max_tokens: int | None) -> tuple[np.ndarray, int]:
        room = self.position_limit - len(ids)
        wanted = max_tokens or max(1, min(self.usual_tokens, room))
        require(
            len(ids) or self.start_token, "This model has no start token, so it needs a prompt."
        )
        require(
            wanted <= room,
            f"The prompt's {len(ids):,} tokens and {wanted:,} more go past the position table of "
            f"{self.position_limit:,}. Shorten the prompt, or lower --max_tokens.",
        )
        return ids, wanted
