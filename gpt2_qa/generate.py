"""Answers --prompt, or each line of standard input, with one line.

longloom gpt2_qa generate --workdir runs/faq --prompt 'When do you open?' --beams 4
longloom gpt2_qa generate --workdir runs/faq --choices faq.csv --jsonl < questions.txt
"""

import re
import sys
from collections.abc import Callable
from typing import Any

from longloom.common.base.errors import require
from longloom.common.base.flags import Flag, Flags, write_json, write_result
from longloom.common.base.logs import log
from longloom.common.cli.generate import (
    DRAFT_FLAG,
    Printer,
    read_prompts,
    reads_lines,
    run_generate,
    sampling_from_flags,
)
from longloom.common.language.generation import Continuer, Piece
from longloom.datasets.qa.chats import ASSISTANT, USER, Turn
from longloom.datasets.qa.files import READING_FLAGS
from longloom.gpt2_qa.choices import CHOICE_FLAGS, choices_from_flags, wants_choices
from longloom.gpt2_qa.family import GPT2_QA
from longloom.gpt2_qa.load import PairModel

TEMPERATURE_FLAG = Flag("temperature", float, "Default: 0, greedy; 1 with other flags for draws.")
ANSWERING_FLAGS = [
    Flag("max_tokens", int, "The most tokens of an answer. Default: as in training."),
    Flag("min_tokens", int, "The fewest tokens of an answer. Default: 1."),
    TEMPERATURE_FLAG,
    Flag("beams", int, "Search with this many beams.", 1),
    Flag("batch_size", int, "Answers made at a time.", 32),
    DRAFT_FLAG,
    *CHOICE_FLAGS,
    *READING_FLAGS,
]
FLAGS = [
    *ANSWERING_FLAGS,
    Flag("chat", bool, "Hold one conversation: each line is the user's next turn.", False),
    Flag("drop_repeats", bool, "Leave out a sentence that an answer has already had.", False),
]
_SENTENCE = re.compile(r"[^。｡．？！?!；;：:\r\n]*(?:.|\Z)", re.DOTALL)  # noqa: RUF001


def without_repeats(text: str) -> str:
    return "".join(dict.fromkeys(_SENTENCE.findall(text)))


class _AnswerPrinter(Printer):
    def __init__(self, flags: Flags):
        super().__init__(flags)
        self._warns_of_breaks = reads_lines(flags) and not sys.stdin.isatty()

    def __call__(self, piece: Piece) -> None:
        if piece.whole is None:
            return
        text = without_repeats(piece.whole) if self.flags.drop_repeats else piece.whole
        self.write({"prompt": piece.prompt, "text": text})

    def write(self, record: dict[str, Any]) -> None:
        if self.flags.jsonl:
            write_json(record)
            return
        if self._warns_of_breaks and "\n" in record["text"]:
            log.warning(
                "An answer has line breaks, so lines no longer match questions: use --jsonl."
            )
            self._warns_of_breaks = False
        write_result(f"{record['text']}\n")


def _chat(model: PairModel, flags: Flags) -> None:
    require(not model.config.data.plain, f"--chat: {flags.workdir} only continues text.")
    if reads_lines(flags) and sys.stdin.isatty():
        log.info("Type a line, and then Enter. Ctrl-D ends the conversation.")
    continuer, turns = Continuer(model, sampling_from_flags(flags)), list[Turn]()
    printer = _AnswerPrinter(flags)
    for line in filter(str.strip, read_prompts(flags)):
        turns.append(Turn(USER, line))
        for piece in continuer([turns], max_tokens=flags.max_tokens):
            if flags.jsonl or flags.drop_repeats:
                printer(piece._replace(prompt=line))
            else:
                write_result(piece.text if piece.whole is None else f"{piece.text}\n")
        turns.append(Turn(ASSISTANT, piece.whole or ""))


def _choose(model: PairModel, flags: Flags) -> None:
    choices, printer = choices_from_flags(model, flags), _AnswerPrinter(flags)
    for prompt in read_prompts(flags):
        printer.write({"prompt": prompt, **choices.choose(prompt).record(flags.fallback)})


def _mode(flags: Flags) -> Callable[[PairModel, Flags], None] | None:
    if not (wants_choices(flags) or flags.chat):
        return None
    require(
        flags.samples == 1 and flags.context is None,
        "--chat and --choices give one answer to a line, without --samples or --context.",
    )
    return _chat if flags.choices is None else _choose


if __name__ == "__main__":
    run_generate(GPT2_QA, __doc__, FLAGS, printer=_AnswerPrinter, other_mode=_mode)
