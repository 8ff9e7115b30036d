"""The made-up tasks of `common check`, and the sizes and parts of the models that learn them."""

import random
import string
from pathlib import Path
from typing import Any

from longloom.common.cli.checking import Trial
from longloom.common.language.generation import generate
from longloom.common.language.sampling import Sampling

_LETTERS = string.ascii_lowercase
_WORDS = {"DET": ("the", "a"), "NOUN": ("loom", "thread", "weaver"), "VERB": ("holds", "finds")}
_SENTENCE = ("DET", 2, "det"), ("NOUN", 3, "nsubj"), ("VERB", 0, "root"), ("NOUN", 3, "obj")


def _write_alphabets(folder: Path) -> Path:
    for i in range(len(_LETTERS)):
        (folder / f"{i}.txt").write_text(_LETTERS[i:] + _LETTERS * 40)
    return folder / "*.txt"


def _write_pairs(folder: Path) -> Path:
    draws = random.Random(0)
    questions = ("".join(draws.choices(_LETTERS, k=draws.randint(3, 20))) for _ in range(64))
    path = folder / "pairs.csv"
    path.write_text("question,answer\n" + "".join(f"{x},{_LETTERS}\n" for x in questions))
    return path


def _write_treebank(folder: Path) -> Path:
    draws, lines = random.Random(0), []
    for _ in range(200):
        for number, (tag, head, relation) in enumerate(_SENTENCE, start=1):
            word = draws.choice(_WORDS[tag])
            lines.append(f"{number}\t{word}\t{word}\t{tag}\t_\t_\t{head}\t{relation}\t_\t_\n")
        lines.append("\n")
    path = folder / "treebank.conllu"
    path.write_text("".join(lines))
    return path


def _continued(model: Any) -> str:
    return generate(model, ["vwxyz"], max_tokens=20, sampling=Sampling(temperature=0))[0]


def _tagged(tagger: Any) -> str:
    (sentence, *_) = tagger.annotate("a weaver finds thread")
    return " ".join(f"{word.upos}:{word.head}" for word in sentence.words)


def _settings(*bindings: str) -> list[str]:
    return [f"--gin_param={binding}" for binding in bindings]


def _language(write_data: Any, *bindings: str) -> Trial:
    return Trial(write_data, _settings(*bindings), "decode", _continued, _LETTERS[:20])


TRIALS = {
    "reformer": _language(
        _write_alphabets,
        "data.sequence_length=128",
        "model.ngrams=2",
        "model.matches=(4,)",
        "optimizer.sparse_rate=5",
    ),
    "htrans": _language(
        _write_alphabets,
        "model.memory_layers=(0,)",
        "model.recurrent_layers=(1,)",
        "data.sample_every=0",
        "optimizer.name='muon'",
    ),
    "gpt2_qa": _language(_write_pairs),
    "spout_lm": _language(_write_alphabets, "model.spout='uniform'"),
    "tagger": Trial(
        _write_treebank,
        _settings("model.lemmas=True", "model.parser=True", "model.tokenizer=True"),
        "tag",
        _tagged,
        " ".join(f"{tag}:{head}" for tag, head, _ in _SENTENCE),
    ),
}
