"""The driver of every `evaluate` tool: it loads a model and prints its scores."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from longloom.common.base.flags import Flag, Flags, run_tool, write_json
from longloom.common.base.sources import ENCODING_FLAG
from longloom.common.cli.family import Arguments, Family
from longloom.common.cli.load import load_flags, load_from_flags
from longloom.common.language import evaluation

_DATA_FLAG = Flag("data", str, "A file, folder or quoted glob, raw or prepared.", required=True)
_WINDOW_FLAGS = (
    Flag("sequence_length", int, "The window. Default: the longest trained length."),
    Flag("batch_size", int, "Windows scored at a time."),
)


def _window_arguments(flags: Flags) -> Arguments:
    return flags.pick("batch_size", "encoding") | {"window": flags.sequence_length}


def run_evaluate(
    family: Family[Any],
    description: str | None,
    evaluate: Callable[..., Mapping[str, Any]] = evaluation.evaluate,
    own_flags: Sequence[Flag] = _WINDOW_FLAGS,
    arguments: Callable[[Flags], Arguments] = _window_arguments,
) -> None:
    """`evaluate` takes the model, the data, and the `arguments` that the flags stand for."""

    def main(flags: Flags) -> None:
        options = arguments(flags)
        write_json(evaluate(load_from_flags(family, flags), flags.data, **options))

    run_tool(description, [_DATA_FLAG, *load_flags(family), *own_flags, ENCODING_FLAG], main)
