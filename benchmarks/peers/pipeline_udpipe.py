"""UDPipe 1 from raw text to trees: `train MODEL TRAIN`, or `run MODEL INPUT PASSES`.

`run` has a process on each core, and prints the passes' seconds.
"""

import json
import multiprocessing
import os
import sys
import time
from pathlib import Path

from ufal import udpipe

# The networks have their default sizes, so longer training would not make them faster. The
# published models have a second tagger for the lemmas, which would make it slower.
_TOKENIZER = "epochs=2"
_TAGGER = "models=1;iterations=1"
_PARSER = "iterations=1"
_SENTENCES = 3000

_pipeline: udpipe.Pipeline


def train(model: str, data: str) -> None:
    reader = udpipe.InputFormat.newConlluInputFormat()
    reader.setText(Path(data).read_text())
    sentences = udpipe.Sentences()
    while len(sentences) < _SENTENCES and reader.nextSentence(sentence := udpipe.Sentence()):
        sentences.push_back(sentence)
    options = _TOKENIZER, _TAGGER, _PARSER
    trained = udpipe.Trainer.train("morphodita_parsito", sentences, udpipe.Sentences(), *options)
    Path(model).write_bytes(trained)


def process(text: str) -> str:
    return _pipeline.process(text)


def run(path: str, source: str, passes: str) -> None:
    global _pipeline
    model, seconds, default = udpipe.Model.load(path), [], udpipe.Pipeline.DEFAULT
    _pipeline = udpipe.Pipeline(model, "tokenize", default, default, "conllu")
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        for _ in range(int(passes)):
            start = time.perf_counter()
            paragraphs = Path(source).read_text().split("\n\n")
            Path(source + ".udpipe").write_text("".join(pool.map(process, paragraphs, 20)))
            seconds.append(time.perf_counter() - start)
    print(json.dumps(seconds))


if __name__ == "__main__":
    (train if sys.argv[1] == "train" else run)(*sys.argv[2:])
