"""Tags the words of a treebank, and prints accuracies and the commonest confusions as JSON.

longloom tagger evaluate --workdir runs/tagger --data test.conllu
"""

import json
from typing import Any

from longloom.common.base.files import PathLike
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.tagger.load import LOADING_FLAGS, TrainedTagger, load_from_flags
from longloom.tagger.scoring import scores
from longloom.tagger.task import read_treebank

FLAGS = [
    Flag("data", str, "A CoNLL-U file, a folder of them or a quoted glob.", required=True),
    *LOADING_FLAGS,
]


def evaluate(tagger: TrainedTagger, data: PathLike, *, encoding: str = "utf-8") -> dict[str, Any]:
    sentences = read_treebank(data, encoding)
    tagged = tagger.predict([sentence.forms() for sentence in sentences])
    return scores(sentences, tagged.tags, tagger.seen_forms)


def main(flags: Flags) -> None:
    metrics = evaluate(load_from_flags(flags), flags.data, encoding=flags.encoding)
    print(json.dumps(metrics))


if __name__ == "__main__":
    run_tool(__doc__, FLAGS, main)
