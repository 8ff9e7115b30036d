"""In wrapped text a line break stands for a space, so a phrase is the same wherever it breaks."""

from typing import Any, NamedTuple

from longloom.common.base.errors import require


class Wrapping(NamedTuple):
    """The ids of the two."""

    line_break: int
    space: int


def unwrapped(wrapping: Wrapping | None, ids: Any) -> Any:
    """Returns a NumPy or JAX array with a space for each line break."""
    if wrapping is None:
        return ids
    return ids + (ids == wrapping.line_break) * (wrapping.space - wrapping.line_break)


def check_wrap_ids(ids: tuple[int, ...], vocab_size: int) -> None:
    require(
        not ids or len(ids) == len(set(ids) & set(range(vocab_size))) == 2,
        f"model.wrap_ids={ids} must be empty, or the ids of a line break and a space.",
    )
