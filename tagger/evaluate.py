"""Tags the words of a treebank, and prints accuracies and the commonest confusions as JSON.

longloom tagger evaluate --workdir runs/tagger --data test.conllu
"""

from typing import Any

from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag
from longloom.common.cli.evaluate import run_evaluate
from longloom.tagger.family import TAGGER
from longloom.tagger.load import TrainedTagger
from longloom.tagger.scoring import scores
from longloom.tagger.task import read_treebank

FLAGS = [Flag("data", str, "A CoNLL-U file, a folder of them or a quoted glob.", required=True)]


def evaluate(tagger: TrainedTagger, data: PathLike, *, encoding: str = "utf-8") -> dict[str, Any]:
    sentences = read_treebank(data, encoding)
    tagged = tagger.predict([sentence.forms() for sentence in sentences])
    return scores(sentences, tagged.tags, tagger.seen_forms)


if __name__ == "__main__":
    run_evaluate(TAGGER, __doc__, evaluate, FLAGS, lambda flags: flags.pick("encoding"))
