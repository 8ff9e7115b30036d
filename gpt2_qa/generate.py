"""Answers --prompt, or each line of standard input, with one line.

longloom gpt2_qa generate --workdir runs/faq --prompt 'When do you open?' --beams 4
"""

import re

from longloom.common.base.flags import Flag, write_json, write_result
from longloom.common.cli.generate import Printer, run_generate
from longloom.common.language.generation import Piece
from longloom.gpt2_qa.family import GPT2_QA

ANSWERING_FLAGS = [
    Flag("max_tokens", int, "The most tokens of an answer. Default: as in training."),
    Flag("min_tokens", int, "The fewest tokens of an answer. Default: 1."),
    Flag("temperature", float, "Default: 0, greedy; 1 with --top_k, --top_p or --samples."),
    Flag("beams", int, "Search with this many beams.", 1),
    Flag("batch_size", int, "Answers made at a time.", 32),
]
FLAGS = [
    *ANSWERING_FLAGS,
    Flag("drop_repeats", bool, "Leave out a sentence that an answer has already had.", False),
]
_SENTENCE = re.compile(r"[^。｡．？！?!；;：:\r\n]*(?:.|\Z)", re.DOTALL)  # noqa: RUF001


def without_repeats(text: str) -> str:
    return "".join(dict.fromkeys(_SENTENCE.findall(text)))


class _AnswerPrinter(Printer):
    def __call__(self, piece: Piece) -> None:
        if piece.whole is None:
            return
        text = without_repeats(piece.whole) if self.flags.drop_repeats else piece.whole
        if self.flags.jsonl:
            write_json({"prompt": piece.prompt, "text": text})
        else:
            write_result(f"{text}\n")


if __name__ == "__main__":
    run_generate(GPT2_QA, __doc__, FLAGS, printer=_AnswerPrinter)
