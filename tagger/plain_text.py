"""Turns plain text, a sentence a line, into CoNLL-U."""

import itertools
import re
from collections.abc import Container, Iterable, Iterator

import regex

from longloom.common.base.errors import require
from longloom.common.base.logs import log
from longloom.tagger.conllu import BYTE_ORDER_MARK, LONGEST_SENTENCE, NO_VALUE, Sentence

_WORD = re.compile(r"[^ \t\r\n]+")
_OTHER_SPACE = re.compile(r"[^\s\d][^\S \t\r\n]+\S|\d[^\S \t\r\n]+[^\s\d]")  # Not in 10 000.
_MARKS_ALONE = regex.compile(r"\p{Term}+")
_MARK_ON_A_WORD = regex.compile(r"(?<=\p{L}\p{M}*\p{L}\p{M}*)\p{Term}\p{P}{0,3}$")
_EMPTY_FIELDS = [NO_VALUE] * 7 + [f"{NO_VALUE}\n"]
_SENTENCES_AT_A_TIME = 1000


def parse(blocks: Iterable[list[str]], name: str) -> Iterator[list[Sentence]]:
    """Yields a sentence for each line that is not blank. Its `sent_id` is the line's number."""
    number, warned = 0, False
    for lines in blocks:
        for start in range(0, len(lines), _SENTENCES_AT_A_TIME):
            sentences = []
            for line in lines[start : start + _SENTENCES_AT_A_TIME]:
                number += 1
                sentences.append(_sentence(line, number, name))
                if not (warned or line.isascii()) and _OTHER_SPACE.search(line):
                    warned = True
                    log.warning(
                        f"{name}, line {number}: a word holds a no-break or other special space. "
                        "Only plain spaces and tabs part words."
                    )
            yield [sentence for sentence in sentences if sentence.words]


def looks_like_running_text(forms: list[str], known: Container[str]) -> bool:
    """There, more commas and full stops cling to unknown words than stand alone."""
    clinging = [form for form in forms if _MARK_ON_A_WORD.search(form[-12:]) and form not in known]
    return len(clinging) > sum(map(bool, map(_MARKS_ALONE.fullmatch, forms)))


def _sentence(line: str, number: int, name: str) -> Sentence:
    found = _WORD.finditer(line.removeprefix(BYTE_ORDER_MARK))
    forms = [word[0] for word in itertools.islice(found, LONGEST_SENTENCE + 1) if word[0].strip()]
    require(
        len(forms) <= LONGEST_SENTENCE,
        f"{name}, line {number}: more than {LONGEST_SENTENCE:,} words. Write a sentence a line.",
    )
    comments = [f"# sent_id = {number}\n", f"# text = {' '.join(forms)}\n"]
    words = {len(comments) + i: [str(i + 1), form, *_EMPTY_FIELDS] for i, form in enumerate(forms)}
    word_lines = [""] * len(forms)  # They are written from `words`.
    return Sentence([*comments, *word_lines, "\n"], words, format="text")
