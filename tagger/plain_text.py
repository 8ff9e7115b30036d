"""Turns plain text, a sentence a line, into CoNLL-U, and tells the two apart."""

import itertools
import re
from collections.abc import Iterable, Iterator

from longloom.common.base.errors import require
from longloom.tagger.conllu import LONGEST_SENTENCE, NO_VALUE, Sentence

_WORD = re.compile(r"[^ \t\r\n]+")
_CONLLU_LINE = re.compile(
    r"# ?(sent_id|text|newdoc|newpar|global\.columns)\b|([^\t]*\t){7}|1\t.*\t"
)
_LINES_LOOKED_AT = 100
_SENTENCES_AT_A_TIME = 1000


def looks_like_conllu(blocks: Iterator[list[str]]) -> tuple[bool, Iterator[list[str]]]:
    """Judges by the first lines, and returns the blocks from their start again."""
    seen, lines = [], []
    for block in blocks:
        seen.append(block)
        lines += [line.lstrip("\ufeff") for line in block[:_LINES_LOOKED_AT]]
        if len(lines) >= _LINES_LOOKED_AT or any(line.strip()[:1] not in "#" for line in lines):
            break
    return any(map(_CONLLU_LINE.match, lines)), itertools.chain(seen, blocks)


def parse(blocks: Iterable[list[str]], name: str) -> Iterator[list[Sentence]]:
    """Yields a sentence for each line that is not blank. Its `sent_id` is the line's number."""
    numbers = itertools.count(1)
    for lines in blocks:
        for start in range(0, len(lines), _SENTENCES_AT_A_TIME):
            some = lines[start : start + _SENTENCES_AT_A_TIME]
            sentences = (_sentence(line, next(numbers), name) for line in some)
            yield [sentence for sentence in sentences if sentence.words]


def _sentence(line: str, number: int, name: str) -> Sentence:
    found = _WORD.finditer(line.removeprefix("\ufeff"))
    forms = [word[0] for word in itertools.islice(found, LONGEST_SENTENCE + 1) if word[0].strip()]
    require(
        len(forms) <= LONGEST_SENTENCE,
        f"{name}, line {number}: more than {LONGEST_SENTENCE:,} words. Write a sentence a line.",
    )
    comments = [f"# sent_id = {number}\n", f"# text = {' '.join(forms)}\n"]
    words = {
        place: [str(place - 1), form, *[NO_VALUE] * 7, f"{NO_VALUE}\n"]
        for place, form in enumerate(forms, start=len(comments))
    }
    return Sentence([*comments, *[""] * len(forms), "\n"], words)
