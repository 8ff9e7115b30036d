"""Turns plain text, a sentence a line, into CoNLL-U, and tells the two apart."""

import itertools
import re
from collections.abc import Iterable, Iterator

from longloom.common.base.errors import require
from longloom.tagger.conllu import BYTE_ORDER_MARK, LONGEST_SENTENCE, NO_VALUE, Sentence

_WORD = re.compile(r"[^ \t\r\n]+")
_CONLLU_LINE = re.compile(
    r"#\s*(sent_id|text|newdoc id|newpar id|global\.columns)\s*="
    r"|# (newdoc|newpar)\s*$"
    r"|([^\t]*\t){7}"
    r"|1\t.*\t"
)
# A first word whose tabs have become spaces: eight or ten fields, of which the seventh is a HEAD.
_SPACED_LINE = re.compile(r"1(-\d+)?(\s+\S+){5}\s+(\d+|_)\s+\S+(\s+\S+\s+\S+)?\s*$")
_LINES_LOOKED_AT = 100
_SENTENCES_AT_A_TIME = 1000


def looks_like_conllu(blocks: Iterator[list[str]]) -> tuple[bool, Iterator[list[str]]]:
    """Judges by the first lines, and returns the blocks from their start again."""
    seen, lines, first = [], [], ""
    for block in blocks:
        seen.append(block)
        lines += [line.lstrip(BYTE_ORDER_MARK + " ") for line in block[:_LINES_LOOKED_AT]]
        first = next((line for line in lines if line.strip()[:1] not in ("", "#")), "")
        if first or len(lines) >= _LINES_LOOKED_AT:
            break
    is_conllu = any(map(_CONLLU_LINE.match, lines)) or bool(_SPACED_LINE.match(first))
    return is_conllu, itertools.chain(seen, blocks)


def parse(blocks: Iterable[list[str]], name: str) -> Iterator[list[Sentence]]:
    """Yields a sentence for each line that is not blank. Its `sent_id` is the line's number."""
    numbers = itertools.count(1)
    for lines in blocks:
        for start in range(0, len(lines), _SENTENCES_AT_A_TIME):
            some = lines[start : start + _SENTENCES_AT_A_TIME]
            sentences = (_sentence(line, next(numbers), name) for line in some)
            yield [sentence for sentence in sentences if sentence.words]


def _sentence(line: str, number: int, name: str) -> Sentence:
    found = _WORD.finditer(line.removeprefix(BYTE_ORDER_MARK))
    forms = [word[0] for word in itertools.islice(found, LONGEST_SENTENCE + 1) if word[0].strip()]
    require(
        len(forms) <= LONGEST_SENTENCE,
        f"{name}, line {number}: more than {LONGEST_SENTENCE:,} words. Write a sentence a line.",
    )
    comments = [f"# sent_id = {number}\n", f"# text = {' '.join(forms)}\n"]
    sentence = Sentence(comments)
    for word_id, form in enumerate(forms, start=1):
        fields = [str(word_id), form, *[NO_VALUE] * 7, f"{NO_VALUE}\n"]
        sentence.words[len(sentence.lines)] = fields
        sentence.lines.append("\t".join(fields))
    sentence.lines.append("\n")
    return sentence
