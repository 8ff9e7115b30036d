"""Exact match, token F1 and BLEU of answers against all their references, in percent."""

import collections
import itertools
import re
import statistics
import unicodedata
from collections.abc import Sequence

import sacrebleu

# Kana and Chinese characters. Their languages put no spaces between words, so each is a token.
_UNSPACED = "\u3005\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_TOKEN = re.compile(rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[\u0300-\u0dff])+")


def answer_scores(answers: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    cases = [(plain(a), list(map(plain, r))) for a, r in zip(answers, references, strict=True)]
    return {
        "exact_match": exact_match(answers, references),
        "f1": 100 * statistics.fmean(max(_f1(a, text) for text in given) for a, given in cases),
        "bleu": _bleu(answers, references),
    }


def exact_match(answers: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    return 100 * statistics.fmean(map(is_exact, answers, references))


def is_exact(answer: str, references: Sequence[str]) -> bool:
    return plain(answer) in map(plain, references)


def plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def words(text: str) -> list[str]:
    return _TOKEN.findall(text)


def _f1(answer: str, reference: str) -> float:
    ours, theirs = (collections.Counter(words(text)) for text in (answer, reference))
    if not (ours and theirs):
        return float(answer == reference)
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total())


def _bleu(answers: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    text = "".join(itertools.chain(*references))
    by_character = 4 * len(re.findall(f"[{_UNSPACED}]", text)) > len(text)
    # Without the effective order, answers of under four tokens would score 0 even when right.
    metric = sacrebleu.BLEU(
        lowercase=True, force=True, tokenize="char" if by_character else "13a", effective_order=True
    )
    return metric.corpus_score(answers, list(itertools.zip_longest(*references))).score
