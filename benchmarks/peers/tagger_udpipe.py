"""UDPipe 1: `train MODEL TRAIN`, or `tag MODEL INPUT PASSES`, which prints their seconds."""

import json
import sys
import time
from pathlib import Path

from ufal import udpipe

# It predicts the three columns that we do, and is spared the lemmas. More iterations would only
# give it more features to look up.
_OPTIONS = "models=1;use_lemma=0;provide_lemma=0;iterations=3"


def read(path: str) -> udpipe.Sentences:
    reader = udpipe.InputFormat.newConlluInputFormat()
    reader.setText(Path(path).read_text())
    sentences = udpipe.Sentences()
    while reader.nextSentence(sentence := udpipe.Sentence()):
        sentences.push_back(sentence)
    return sentences


def train(model: str, data: str) -> None:
    method = "morphodita_parsito"
    trained = udpipe.Trainer.train(method, read(data), udpipe.Sentences(), "none", _OPTIONS, "none")
    Path(model).write_bytes(trained)


def tag(path: str, source: str, passes: str) -> None:
    model, seconds = udpipe.Model.load(path), []
    pipeline = udpipe.Pipeline(model, "conllu", udpipe.Pipeline.DEFAULT, "none", "conllu")
    for _ in range(int(passes)):
        start = time.perf_counter()
        Path(source + ".udpipe").write_text(pipeline.process(Path(source).read_text()))
        seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds))


if __name__ == "__main__":
    (train if sys.argv[1] == "train" else tag)(*sys.argv[2:])
