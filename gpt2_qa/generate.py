"""Answers --prompt, or each line of standard input, with one line.

longloom gpt2_qa generate --workdir runs/faq --prompt 'When do you open?' --beams 4
"""

import json
import re

from longloom.common.base.flags import Flag, Flags, run_tool, write_result
from longloom.common.cli import generate as tools
from longloom.common.language import generation
from longloom.common.language.sampling import Sampling
from longloom.gpt2_qa.load import LOADING_FLAGS, load_from_flags

DECODING_FLAGS = [
    Flag("max_tokens", int, "The most tokens of an answer. Default: as in training."),
    Flag("min_tokens", int, "The fewest tokens of an answer. Default: 1."),
    Flag(
        "temperature", float, "Default: 0, which is greedy; 1 with --top_k, --top_p or --samples."
    ),
    *tools.DRAWING_FLAGS,
    Flag("beams", int, "Search with this many beams.", 1),
    Flag("batch_size", int, "Answers made at a time.", 32),
]
FLAGS = [
    *LOADING_FLAGS,
    *tools.PROMPT_FLAGS,
    *DECODING_FLAGS,
    Flag("drop_repeats", bool, "Leave out a sentence that an answer has already had.", False),
]
_PIECE = re.compile(r"[^。｡．？！?!；;：:\r\n]*(?:.|\Z)", re.DOTALL)  # noqa: RUF001


def sampling_from_flags(flags: Flags) -> Sampling:
    draws = flags.top_k or flags.top_p != 1 or getattr(flags, "samples", 1) > 1
    return Sampling(
        temperature=float(bool(draws)) if flags.temperature is None else flags.temperature,
        top_k=flags.top_k,
        top_p=flags.top_p,
        seed=flags.seed,
        beams=flags.beams,
        min_tokens=flags.min_tokens,
    )


def without_repeats(text: str) -> str:
    return "".join(dict.fromkeys(_PIECE.findall(text)))


def main(flags: Flags) -> None:
    sampling, model = sampling_from_flags(flags), load_from_flags(flags)
    prompts, batch_size = tools.read_prompts(flags)
    answers = generation.whole(
        model, prompts, flags.max_tokens, sampling, flags.samples, batch_size
    )
    for prompt, text in answers:
        text = without_repeats(text) if flags.drop_repeats else text
        if flags.jsonl:
            text = json.dumps({"prompt": prompt, "text": text}, ensure_ascii=False)
        write_result(text + "\n")


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
