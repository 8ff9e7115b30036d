"""UDPipe 1: `train JOB MODEL TREEBANK`, or `run JOB MODEL INPUT`. JOB is `tagger` or `pipeline`.

`run` has a process on each core, and prints its seconds as a JSON list.
"""

import json
import multiprocessing
import os
import sys
import time
from pathlib import Path

from ufal import udpipe

# The networks have their default sizes, so longer training would not make them faster. `tagger`
# predicts the three columns that ours does. The published pipelines have a second tagger for the
# lemmas, which would make them slower.
_OPTIONS = {
    "tagger": ("none", "models=1;use_lemma=0;provide_lemma=0;iterations=1", "none"),
    "pipeline": ("epochs=2", "models=1;iterations=1", "iterations=1"),
}
_MOST_SENTENCES = {"tagger": sys.maxsize, "pipeline": 3000}
_PARTS = 64

_pipeline: udpipe.Pipeline


def train(job: str, model: str, data: str) -> None:
    reader = udpipe.InputFormat.newConlluInputFormat()
    reader.setText(Path(data).read_text())
    sentences = udpipe.Sentences()
    while len(sentences) < _MOST_SENTENCES[job] and reader.nextSentence(one := udpipe.Sentence()):
        sentences.push_back(one)
    held_out = udpipe.Sentences()
    trained = udpipe.Trainer.train("morphodita_parsito", sentences, held_out, *_OPTIONS[job])
    Path(model).write_bytes(trained)


def process(text: str) -> str:
    return _pipeline.process(text)


def run(job: str, path: str, source: str) -> None:
    global _pipeline
    model, default = udpipe.Model.load(path), udpipe.Pipeline.DEFAULT
    reader, parser = ("conllu", "none") if job == "tagger" else ("tokenize", default)
    _pipeline = udpipe.Pipeline(model, reader, default, parser, "conllu")
    with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
        start = time.perf_counter()
        blocks = Path(source).read_text().strip().split("\n\n")
        size = -(-len(blocks) // _PARTS)
        parts = ["\n\n".join(blocks[i : i + size]) + "\n\n" for i in range(0, len(blocks), size)]
        Path(source + ".udpipe").write_text("".join(pool.map(process, parts, 1)))
        print(json.dumps([time.perf_counter() - start]))


if __name__ == "__main__":
    (train if sys.argv[1] == "train" else run)(*sys.argv[2:])
