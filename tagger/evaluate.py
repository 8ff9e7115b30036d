"""Tags the words of a treebank, and prints accuracies and the commonest confusions as JSON.

longloom tagger evaluate --workdir runs/tagger --data test.conllu
"""

from collections.abc import Iterable, Iterator
from typing import Any

from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag
from longloom.common.base.logs import log
from longloom.common.cli.evaluate import run_evaluate
from longloom.tagger.conllu import Sentence, read_sentences
from longloom.tagger.family import TAGGER
from longloom.tagger.load import TrainedTagger
from longloom.tagger.scoring import Scorer

FLAGS = [Flag("data", str, "A CoNLL-U file, a folder of them or a quoted glob.", required=True)]
_WORDS_AT_A_TIME = 30_000


def evaluate(tagger: TrainedTagger, data: PathLike, *, encoding: str = "utf-8") -> dict[str, Any]:
    scorer = Scorer(tagger.columns)
    for chunk in _chunks(read_sentences(data, encoding)):
        sentences = [sentence.forms() for sentence in chunk]
        gold = (analysis for sentence in chunk for analysis in sentence.analyses())
        seen = (form in tagger.seen_forms for forms in sentences for form in forms)
        scorer.add(gold, tagger.predict(sentences).tags, seen)
    for column, count in scorer.blanks().items():
        log.warning(
            f"{data} has {count:,} word(s) whose {column.upper()} is _. They count as wrong, as in "
            "the CoNLL 2018 scorer."
        )
    return scorer.scores()


def _chunks(sentences: Iterable[Sentence]) -> Iterator[list[Sentence]]:
    chunk, words = [], 0
    for sentence in sentences:
        chunk.append(sentence)
        words += len(sentence.words)
        if words >= _WORDS_AT_A_TIME:
            yield chunk
            chunk, words = [], 0
    if chunk:
        yield chunk


if __name__ == "__main__":
    run_evaluate(TAGGER, __doc__, evaluate, FLAGS, lambda flags: flags.pick("encoding"))
