"""The driver of every `generate` tool: it reads prompts and prints what `generate` adds to them."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from longloom.common.base.buckets import locate
from longloom.common.base.errors import require
from longloom.common.base.flags import Flag, Flags, run_tool, write_json, write_result
from longloom.common.base.sources import ENCODING_FLAG
from longloom.common.base.text import TextReader, standard_input
from longloom.common.base.trees import INCLUDE_FLAG, included
from longloom.common.cli.family import Family
from longloom.common.cli.load import QUANTIZE_FLAG, load_flags, load_from_flags
from longloom.common.language.generation import Piece, generate
from longloom.common.language.network import DEFAULT_TOKENS
from longloom.common.language.sampling import Sampling

PROMPT_FILE_FLAG = Flag("prompt_file", str, "A file whose whole text is the prompt.")
SAMPLING_FLAGS = [
    Flag("temperature", float, "0 is greedy.", 1.0),
    Flag("top_k", int, "Draw from the k likeliest tokens only.", 0),
    Flag("top_p", float, "Draw from the likeliest tokens that make up this share.", 1.0),
]
DECODING_FLAGS = [
    Flag("max_tokens", int, f"The most tokens to add. Default: {DEFAULT_TOKENS}."),
    *SAMPLING_FLAGS,
    Flag("seed", int, "Decides the draws.", 0),
    Flag("batch_size", int, "Continuations made at a time.", 8),
]
DRAFT_FLAG = Flag(
    "draft_tokens", int, "Guess this many from the prompt, and check them at once.", 0
)
_PROMPT_FLAGS = [
    Flag("prompt", str, "The text to continue. Default: one prompt a line on standard input."),
    PROMPT_FILE_FLAG,
    Flag("context", str, "Files that the model reads before each prompt, such as a project."),
    INCLUDE_FLAG,
    ENCODING_FLAG,
    Flag("echo", bool, "--noecho prints the continuation without its prompt.", True),
    Flag("samples", int, "Continuations for each prompt.", 1),
    Flag("jsonl", bool, "Print `prompt` and its continuation `text` as a JSON line.", False),
]


class Printer:
    """Prints each prompt with its continuation. A line of three dashes parts two of them."""

    def __init__(self, flags: Flags):
        self.flags, self._begun = flags, 0

    def __call__(self, piece: Piece) -> None:
        if self.flags.jsonl:
            if piece.whole is not None:
                write_json({"prompt": piece.prompt, "text": piece.whole})
            return
        if piece.number == self._begun:
            prompt = str(piece.prompt) if self.flags.echo else ""
            write_result(f"---\n{prompt}" if self._begun else prompt)
            self._begun += 1
        write_result(piece.text if piece.whole is None else f"{piece.text}\n")


def run_generate(
    family: Family[Any],
    description: str | None,
    own_flags: Sequence[Flag] = (),
    steer: Callable[[Any, Flags], tuple[Any, Flags]] = lambda model, flags: (model, flags),
    printer: type[Printer] = Printer,
    other_mode: Callable[[Flags], Callable[[Any, Flags], None] | None] = lambda flags: None,
) -> None:
    """`own_flags` replace shared ones of the same name. `steer` applies them to the model.

    `other_mode` may return what is to be done with the model in place of continuing prompts.
    """

    def main(flags: Flags) -> None:
        sampling, act = sampling_from_flags(flags), other_mode(flags)
        model, flags = steer(load_from_flags(family, flags), flags)
        if act:
            act(model, flags)
            return
        batch_size = flags.batch_size
        if reads_lines(flags) and sys.stdin.isatty():
            batch_size = min(batch_size, flags.samples)  # An answer waits for no second prompt.
        generate(
            model,
            read_prompts(flags),
            max_tokens=flags.max_tokens,
            sampling=sampling,
            samples=flags.samples,
            batch_size=batch_size,
            on_piece=printer(flags),
            context=included(flags.context, flags.include),
            encoding=flags.encoding,
        )

    shared = [*load_flags(family), QUANTIZE_FLAG, *_PROMPT_FLAGS, *DECODING_FLAGS]
    run_tool(description, [*shared, *own_flags], main)


def sampling_from_flags(flags: Flags) -> Sampling:
    """Where `--temperature` has no default, decoding is greedy unless a flag asks for draws."""
    draws = flags.top_k or flags.top_p != 1 or flags.get("samples", 1) > 1
    return Sampling(
        temperature=float(bool(draws)) if flags.temperature is None else flags.temperature,
        top_k=flags.top_k,
        top_p=flags.top_p,
        seed=flags.get("seed", 0),
        beams=flags.get("beams", 1),
        min_tokens=flags.get("min_tokens"),
        draft_tokens=flags.get("draft_tokens", 0),
    )


def reads_lines(flags: Flags) -> bool:
    """Whether the prompts are the lines of standard input."""
    return flags.prompt is None and flags.prompt_file is None


def read_prompts(flags: Flags) -> Iterable[str]:
    if flags.prompt_file is not None:
        require(flags.prompt is None, "Give --prompt or --prompt_file, not both.")
        return [TextReader(flags.encoding).text(locate(flags.prompt_file))]
    return _typed_prompts(flags.encoding) if flags.prompt is None else [flags.prompt]


def _typed_prompts(encoding: str) -> Iterator[str]:
    line = None
    for line in TextReader(encoding).lines(standard_input()):
        yield line.decode(errors="surrogateescape")
    require(line is not None, "Standard input is empty. Give --prompt, or a prompt on each line.")
