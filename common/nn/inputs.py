"""What a small language model reads beside each token: its n-grams, its line and its matches."""

import dataclasses

from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from longloom.common.nn.lines import Line, LineEmbedding, unknown_line
from longloom.common.nn.match_index import Candidates
from longloom.common.nn.match_model import MatchEmbedding
from longloom.common.nn.ngrams import Ngrams, Recent, check_ngrams
from longloom.datasets.text.matches import Matching
from longloom.datasets.text.wrapping import Wrapping, check_wrap_ids

Stream = Float[Array, "batch time width"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class InputConfig:
    """A model's config extends this. docs/far_context.md describes the matches and unwrapping."""

    vocab_size: int = 258
    width: int = 256
    ngrams: int = 0
    ngram_rows: int = 8192
    matches: tuple[int, ...] = ()
    match_depth: int = 8
    unwrap: bool = False
    wrap_ids: tuple[int, ...] = ()

    @property
    def matching(self) -> Matching | None:
        return Matching(self.matches, self.match_depth, self.wrapping) if self.matches else None

    @property
    def wrapping(self) -> Wrapping | None:
        return Wrapping(*self.wrap_ids) if self.unwrap and self.wrap_ids else None

    def check_inputs(self) -> None:
        check_ngrams(self.ngrams, self.ngram_rows, self.width)
        check_wrap_ids(self.wrap_ids, self.vocab_size)
        if self.matching:
            self.matching.check()


class WithInputs(nnx.Module):
    """A base class, not a part, since runs have stored these parameters at the model's top."""

    def build_inputs(self, config: InputConfig, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        matching, wrapping, width = config.matching, config.wrapping, config.width
        sizes = config.ngrams, config.ngram_rows, width
        self.ngrams = Ngrams(*sizes, wrapping, rngs) if config.ngrams else None
        self.matches = matching and MatchEmbedding(matching, config.vocab_size, width, dtype, rngs)
        self.lines = wrapping and LineEmbedding(wrapping.line_break, width, rngs)

    def nothing_read(self, batch: int) -> tuple[Recent | None, Line | None]:
        recent = self.ngrams.nothing_yet(batch) if self.ngrams else None
        return recent, unknown_line(batch) if self.lines else None

    def add_inputs(
        self,
        x: Stream,
        tokens: Int[Array, "batch time"],
        candidates: Candidates | None,
        recent: Recent | None,
        line: Line | None,
    ) -> tuple[Stream, Recent | None, Line | None]:
        """Takes what came before these tokens, and returns what comes before the next."""
        if self.ngrams:
            spelled, recent = self.ngrams(tokens, recent)
            x += spelled
        if self.lines:
            placed, line = self.lines(tokens, line)
            x += placed
        if self.matches:
            x += self.matches(candidates)
        return x, recent, line
