"""Answers --prompt, or each line of standard input, with one line.

longloom gpt2_qa generate --workdir runs/faq --prompt 'When do you open?' --beams 4
longloom gpt2_qa generate --workdir runs/faq --choices faq.csv --jsonl < questions.txt
"""

import re
import sys
from collections.abc import Callable

from longloom.common.base.errors import require
from longloom.common.base.flags import Flag, Flags, write_json, write_result
from longloom.common.base.logs import log
from longloom.common.cli.generate import (
    DRAFT_FLAG,
    Printer,
    read_prompts,
    run_generate,
    sampling_from_flags,
)
from longloom.common.language.generation import Continuer, Piece
from longloom.datasets.qa.chats import ASSISTANT, USER, Turn
from longloom.datasets.qa.files import READING_FLAGS
from longloom.gpt2_qa.choices import CHOICE_FLAGS, choices_from_flags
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
    def __call__(self, piece: Piece) -> None:
        if piece.whole is None:
            return
        text = without_repeats(piece.whole) if self.flags.drop_repeats else piece.whole
        if self.flags.jsonl:
            write_json({"prompt": piece.prompt, "text": text})
        else:
            write_result(f"{text}\n")


def _chat(model: PairModel, flags: Flags) -> None:
    require(not model.config.data.plain, f"--chat: {flags.workdir} only continues text.")
    if flags.prompt is None and flags.prompt_file is None and sys.stdin.isatty():
        log.info("Type a line, and then Enter. Ctrl-D ends the conversation.")
    continuer, turns = Continuer(model, sampling_from_flags(flags)), list[Turn]()
    for line in filter(str.strip, read_prompts(flags)):
        turns.append(Turn(USER, line))
        for piece in continuer([turns], max_tokens=flags.max_tokens):
            if flags.jsonl or flags.drop_repeats:
                _AnswerPrinter(flags)(piece._replace(prompt=line))
            else:
                write_result(piece.text if piece.whole is None else f"{piece.text}\n")
        turns.append(Turn(ASSISTANT, piece.whole or ""))


def _choose(model: PairModel, flags: Flags) -> None:
    choices = choices_from_flags(model, flags)
    for prompt in read_prompts(flags):
        record = choices.choose(prompt).record(flags.fallback)
        if flags.jsonl:
            write_json({"prompt": prompt, **record})
        else:
            write_result(f"{record['text']}\n")


def _mode(flags: Flags) -> Callable[[PairModel, Flags], None] | None:
    if flags.choices is None and not flags.chat:
        return None
    require(
        flags.samples == 1 and flags.context is None,
        "--chat and --choices give one answer to a line, without --samples or --context.",
    )
    return _chat if flags.choices is None else _choose


if __name__ == "__main__":
    run_generate(GPT2_QA, __doc__, FLAGS, printer=_AnswerPrinter, other_mode=_mode)
