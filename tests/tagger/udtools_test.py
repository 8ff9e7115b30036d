"""The pipeline on real treebanks, against Universal Dependencies' own scorer and validator."""

import json
import random
import subprocess
from pathlib import Path

import pytest

from longloom.tagger.evaluate import evaluate
from longloom.tagger.load import load
from longloom.tagger.presets import preset
from longloom.tagger.raw.writing import WrittenToken
from longloom.tagger.scores.alignment import Aligner
from longloom.tagger.tag import tag
from longloom.tagger.train import train
from tests.support import grammar
from tests.support.peers import run_peer

SCRIPT = Path(__file__).with_name("udtools_reference.py")
SPLITS = {"tokens_f1": "Tokens", "sentences_f1": "Sentences", "words_f1": "Words"}
NAMES = {x.lower(): x for x in ("UPOS", "XPOS", "UFeats", "AllTags", "Lemmas", "UAS", "LAS")}


def udeval(folder, *files):
    run_peer(SCRIPT, "score", folder / "scores.json", *files)
    return json.loads((folder / "scores.json").read_text())


def treebank_text(path):
    """Follows FORM, SpaceAfter and `# newpar`, as `evaluate --raw` should."""
    text, covered = "", 0
    for line in path.read_text().splitlines():
        fields = line.split("\t")
        first, _, last = fields[0].partition("-")
        if line.startswith(("# newpar", "# newdoc")) and text:
            text = text.rstrip() + "\n\n"
        elif not line:
            covered = 0
        elif first.isdigit() and int(first) > covered:
            covered = int(last or first)
            text += fields[1] + " " * ("SpaceAfter=No" not in fields[9])
    return text


@pytest.fixture(scope="module", params=[("gl_treegal", "train"), ("ja_gsd", "dev")])
def trained(request, data, tmp_path_factory):
    """The model is weak, so that it makes every kind of mistake."""
    (name, split), folder = request.param, tmp_path_factory.mktemp("udtools")
    source, test = (data / "ud" / name / f"{name}-ud-{x}.conllu" for x in (split, "test"))
    changes = {"training.steps": 150, "training.evaluations": 1, "schedule.learning_rate": 0.01}
    run = train(preset("tiny", changes | grammar.PARTS), data=source, workdir=folder / "run")
    return load(run.workdir), test


def test_the_scores_are_udevals_and_the_output_is_valid(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("longloom.tagger.evaluate._WORDS_AT_A_TIME", 3000)
    tagger, test = trained
    text, from_words, from_text = (tmp_path / x for x in ("a.txt", "a.conllu", "b.conllu"))
    text.write_text(treebank_text(test))
    from_words.write_text("".join(tag(tagger, test)))
    from_text.write_text("".join(tag(tagger, text, offsets=True, confidence=True)))
    expected = udeval(tmp_path, test, from_words, test, from_text)
    for raw, theirs in zip((False, True), expected, strict=True):
        ours = evaluate(tagger, test, raw=raw)
        names = {x: y for x, y in (NAMES | SPLITS).items() if ours.get(x) is not None}
        assert len(names) >= 6 + 3 * raw
        assert {x: ours[x] for x in names} == pytest.approx({x: theirs[names[x]] for x in names})
    assert 80 < ours["words_f1"] < 100
    validate = "validate", "--lang", test.name[:2], "--level=2"
    run_peer(SCRIPT, *validate, from_text)
    from_text.write_text(from_text.read_text().replace("SpaceAfter=No|", "", 1))
    with pytest.raises(subprocess.CalledProcessError):
        run_peer(SCRIPT, *validate, from_text)


def test_random_splits_of_one_text_align_as_in_udeval(tmp_path):
    def split(text):
        sentences = [[]]
        while text:
            size = rng.randint(1, 3)
            words = rng.choices("abA", k=rng.randint(2, 3)) if rng.random() < 0.3 else [text[:size]]
            sentences[-1].append(WrittenToken(text[:size], words, 0))
            text = text[size:]
            sentences += [[]] if text and rng.random() < 0.2 else []
        return sentences

    def lines(tokens):
        count = 0
        for form, words, _ in tokens:
            if len(words) > 1:
                yield "\t".join([f"{count + 1}-{count + len(words)}", form, *"_" * 8]) + "\n"
            for word in words:
                count += 1
                yield "\t".join([str(count), word, *"____", str(count - 1), "dep", *"__"]) + "\n"

    rng, files, ours = random.Random(0), [], []
    for _ in range(300):
        text, aligner = "".join(rng.choices("ab", k=20)), Aligner()
        sides = split(text), split(text)
        aligner.align(*sides)
        ours.append(aligner.scores())
        for sentences in sides:
            files.append(tmp_path / f"{len(files)}.conllu")
            files[-1].write_text("".join("".join(lines(tokens)) + "\n" for tokens in sentences))
    for own, theirs in zip(ours, udeval(tmp_path, *files), strict=True):
        assert own == pytest.approx({name: theirs[SPLITS[name]] for name in own})
