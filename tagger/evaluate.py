"""Scores a tagger on a treebank as the CoNLL 2018 scorer does, and prints the figures as JSON.

longloom tagger evaluate --workdir runs/tagger --data test.conllu --raw --errors errors.html
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from longloom.common.base.files import PathLike, write_atomically
from longloom.common.base.flags import Flag, Flags
from longloom.common.base.logs import log
from longloom.common.base.pages import page_path
from longloom.common.cli.evaluate import run_evaluate
from longloom.tagger.conllu import Sentence, read_sentences
from longloom.tagger.family import TAGGER
from longloom.tagger.load import TrainedTagger
from longloom.tagger.raw.writing import WrittenToken, text_of, tokens_of, with_writings
from longloom.tagger.scores.alignment import Aligner, characters
from longloom.tagger.scores.comparison import Annotated, Comparison
from longloom.tagger.scores.mistakes import Mistakes
from longloom.tagger.scores.page import errors_page
from longloom.tagger.scores.scorer import Scorer

FLAGS = [
    Flag("data", str, "A CoNLL-U file, a folder of them or a quoted glob.", required=True),
    Flag("raw", bool, "Start from the treebank's text, and score the splitting too.", False),
    Flag("by_tag", bool, "Add precision, recall and F1 for each tag and relation.", False),
    Flag("errors", str, "An HTML page to write, with the mistakes in their sentences."),
]
_WORDS_AT_A_TIME, _SENTENCES_IN_A_BLOCK = 30_000, 1000


class _Stretch(NamedTuple):
    """Some of the treebank's sentences, and the words that the model finds in their place."""

    gold: list[Sentence]
    sentences: Sequence[Sequence[str]]
    pairs: Sequence[tuple[int, int]]


def evaluate(
    tagger: TrainedTagger,
    data: PathLike,
    *,
    encoding: str = "utf-8",
    raw: bool = False,
    by_tag: bool = False,
    errors: PathLike | None = None,
) -> dict[str, Any]:
    page = None if errors is None else page_path(errors)
    scorer, aligner, mistakes = Scorer(tagger.columns, tagger.seen_forms), Aligner(), Mistakes()
    sentences = read_sentences(data, encoding)
    stretches = _from_text(tagger, sentences, aligner, str(data)) if raw else _from_words(sentences)
    for stretch in stretches:
        tagged = tagger.predict(stretch.sentences)
        gold = _annotated([x.forms() for x in stretch.gold], _columns(stretch.gold, tagger.columns))
        comparison = Comparison(gold, _annotated(stretch.sentences, tagged.tags), stretch.pairs)
        scorer.add(comparison)
        if page:
            mistakes.add(comparison, tagged.confidence, stretch.gold)
    for column, count in scorer.blanks().items():
        log.warning(
            f"{data} has {count:,} word(s) whose {column.upper()} is _. They count as wrong, as in "
            "the CoNLL 2018 scorer."
        )
    scores = (aligner.scores() if raw else {}) | scorer.scores()
    if page:
        write_atomically(page, errors_page(data, scores, scorer, mistakes).encode())
    return scores | ({"by_tag": scorer.by_tag()} if by_tag else {})


def _annotated(sentences: Sequence[Sequence[str]], columns: dict[str, list[str]]) -> Annotated:
    return Annotated(list(itertools.chain(*sentences)), list(map(len, sentences)), columns)


def _columns(sentences: Sequence[Sentence], names: Iterable[str]) -> dict[str, list[str]]:
    return {name: [x for sentence in sentences for x in sentence.checked(name)] for name in names}


def _from_words(sentences: Iterator[Sentence]) -> Iterator[_Stretch]:
    while True:
        gold, words = [], 0
        while words < _WORDS_AT_A_TIME and (sentence := next(sentences, None)):
            gold.append(sentence)
            words += len(sentence.words)
        if not gold:
            return
        yield _Stretch(gold, [x.forms() for x in gold], [(i, i) for i in range(words)])


def _from_text(
    tagger: TrainedTagger, sentences: Iterator[Sentence], aligner: Aligner, name: str
) -> Iterator[_Stretch]:
    """The model reads one unbroken text. A stretch ends where both sides end a sentence."""
    written = ((x, tokens_of(x.forms(), writings)) for x, writings in with_writings(sentences))
    remaining, ahead = itertools.tee(written)
    segments = itertools.chain.from_iterable(tagger.split(_blocks(x for _, x in ahead), name))
    while True:
        gold, gold_tokens, found, words, lead = [], [], [], 0, 0
        while (words < _WORDS_AT_A_TIME or lead) and (item := next(remaining, None)):
            sentence, tokens = item
            gold.append(sentence)
            gold_tokens.append(tokens)
            words += len(sentence.words)
            lead += characters(tokens)
            while lead > 0:
                found.append(next(segments))
                lead -= characters(found[-1].tokens)
        if not gold:
            return
        pairs = aligner.align(gold_tokens, [segment.tokens for segment in found])
        yield _Stretch(gold, [segment.forms() for segment in found], pairs)


def _blocks(sentences: Iterator[list[WrittenToken]]) -> Iterator[str]:
    while block := "".join(map(text_of, itertools.islice(sentences, _SENTENCES_IN_A_BLOCK))):
        yield block


def _arguments(flags: Flags) -> dict[str, Any]:
    return flags.pick("encoding", "raw", "by_tag", "errors")


if __name__ == "__main__":
    run_evaluate(TAGGER, __doc__, evaluate, FLAGS, _arguments)
