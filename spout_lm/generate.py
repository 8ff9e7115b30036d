"""Continues prompts with a trained GPTSAN, steered by a spout and a prefix.

longloom spout_lm generate --workdir runs/authors --spout mori_ogai --prompt 'その日の'
"""

import sys

from longloom.common.base.flags import Flag, Flags
from longloom.common.base.logs import log
from longloom.common.cli.generate import DRAFT_FLAG, run_generate
from longloom.spout_lm.family import SPOUT_FLAG, SPOUT_LM
from longloom.spout_lm.load import SpoutModel
from longloom.spout_lm.spout import default_choice

STEERING_FLAGS = [
    Flag("top_k", int, "Draw from the k likeliest tokens only.", 120),
    SPOUT_FLAG,
    Flag("prefix", str, "Text that the model reads both ways, before the prompt.", ""),
]
FLAGS = [
    *STEERING_FLAGS,
    Flag("beams", int, "Search with this many. It needs --temperature 0.", 1),
    DRAFT_FLAG,
]


def _steer(model: SpoutModel, flags: Flags) -> tuple[SpoutModel, Flags]:
    model = model.steered(flags.spout, prefix=flags.prefix, seed=flags.seed)
    if flags.spout is None and model.spout is not None:
        log.info(f"No --spout, so it is {default_choice(model.config)}.")
    has_prompt = flags.prompt is not None or flags.prompt_file is not None
    if flags.prefix and not has_prompt and not _has_piped_input():
        flags = flags.replace(prompt="")
    return model, flags


def _has_piped_input() -> bool:
    return not sys.stdin.isatty() and bool(sys.stdin.buffer.peek(1))  # type: ignore[union-attr]


if __name__ == "__main__":
    run_generate(SPOUT_LM, __doc__, FLAGS, _steer)
