"""The driver of every `evaluate` tool: it loads a model and prints its scores."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from longloom.common.base.flags import Flag, Flags, run_tool, write_json
from longloom.common.base.sources import ENCODING_FLAG
from longloom.common.base.trees import INCLUDE_FLAG, included
from longloom.common.cli.family import Arguments, Family
from longloom.common.cli.load import QUANTIZE_FLAG, load_flags, load_from_flags
from longloom.common.language import evaluation

_DATA_FLAG = Flag("data", str, "A file, folder or quoted glob, raw or prepared.", required=True)
DOCUMENT_FLAGS = (
    INCLUDE_FLAG,
    Flag("context", str, "Files that the model reads before each document, unscored."),
    Flag("far_context", bool, "--nofar_context hides all but the last few hundred tokens.", True),
    Flag("by_position", bool, "Add the loss by position in the document.", False),
    Flag("per_document", str, "A file for each document's metrics, as JSON Lines."),
)
_WINDOW_FLAGS = (
    QUANTIZE_FLAG,
    Flag("sequence_length", int, "The window. Default: the longest trained length."),
    Flag("batch_size", int, "Windows scored at a time."),
    *DOCUMENT_FLAGS,
)


def document_arguments(flags: Flags) -> Arguments:
    options = flags.pick("encoding", "far_context", "by_position", "per_document")
    return options | {"context": included(flags.context, flags.include)}


def _window_arguments(flags: Flags) -> Arguments:
    return {"window": flags.sequence_length, "batch_size": flags.batch_size} | document_arguments(
        flags
    )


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
        data = included(flags.data, flags.get("include", ()))
        write_json(evaluate(load_from_flags(family, flags), data, **options))

    run_tool(description, [_DATA_FLAG, *load_flags(family), *own_flags, ENCODING_FLAG], main)
