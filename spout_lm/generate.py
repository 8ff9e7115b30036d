"""Continues prompts with a trained GPTSAN, steered by a spout and a prefix.

longloom spout_lm generate --workdir runs/authors --spout mori_ogai --prompt 'その日の'
"""

import dataclasses
import sys

from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.base.logs import log
from longloom.common.cli.generate import GENERATE_FLAGS, print_samples
from longloom.spout_lm.load import SPOUT_FLAG, load_from_flags
from longloom.spout_lm.spout import default_choice

FLAGS = [
    *(dataclasses.replace(f, default=120) if f.name == "top_k" else f for f in GENERATE_FLAGS),
    SPOUT_FLAG,
    Flag("prefix", str, "Text that the model reads both ways, before the prompt.", ""),
    Flag("beams", int, "Search with this many beams. It needs --temperature 0.", 1),
]


def main(flags: Flags) -> None:
    model = load_from_flags(flags).steered(flags.spout, prefix=flags.prefix, seed=flags.seed)
    if flags.spout is None and model.spout is not None:
        log.info(f"No --spout, so it is {default_choice(model.config)}.")
    if flags.prefix and flags.prompt is flags.prompt_file is None and not _has_piped_input():
        flags.prompt = ""
    print_samples(model, flags)


def _has_piped_input() -> bool:
    return not sys.stdin.isatty() and bool(sys.stdin.buffer.peek(1))  # type: ignore[union-attr]


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
