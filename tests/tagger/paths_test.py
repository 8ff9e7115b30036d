"""A tagger with an encoder, where every path has characters that a glob would act on."""

import json
import shutil
from pathlib import Path

import numpy as np
import safetensors.numpy
import tokenizers

from tests.support import treebanks

WIDTH = 8


def write_bert(folder):
    """One layer with random weights, over letters."""
    folder.mkdir()
    letters = [prefix + x for prefix in ("", "##") for x in "abdegiklmnotu'"]
    ids = {piece: i for i, piece in enumerate(["[CLS]", "[SEP]", "[UNK]", *letters])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {
        "model_type": "bert",
        "hidden_act": "gelu",
        "hidden_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "max_position_embeddings": 64,
    }
    (folder / "config.json").write_text(json.dumps(config))
    layer = "encoder.layer.0."
    shapes = {
        f"embeddings.{x}_embeddings.weight": (64, WIDTH) for x in ("word", "position", "token_type")
    }
    for name in ("embeddings", layer + "attention.output", layer + "output"):
        shapes[f"{name}.LayerNorm.weight"] = shapes[f"{name}.LayerNorm.bias"] = (WIDTH,)
    products = [f"attention.self.{x}" for x in ("query", "key", "value")]
    products += [f"{x}.dense" for x in ("attention.output", "intermediate", "output")]
    for name in products:
        shapes[f"{layer}{name}.weight"], shapes[f"{layer}{name}.bias"] = (WIDTH, WIDTH), (WIDTH,)
    rng = np.random.default_rng(0)
    weights = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    safetensors.numpy.save_file(weights, folder / "model.safetensors")


def test_every_tool_works_under_odd_paths(tool, tmp_path, monkeypatch):
    home = tmp_path / "Notes [old] *?"
    home.mkdir()
    monkeypatch.chdir(home)
    data, encoder, run = Path("data [1]"), Path("bert [a] *"), Path("run [é]?")
    data.mkdir()
    treebank = treebanks.write_treebank(data / "a[b] *.conllu", 40)
    treebanks.write_treebank(data / "ab decoy.conllu", 20, seed=1)  # What the name would match.
    write_bert(encoder)
    flags = ["--train", treebank, "--dev", data, "--preset=tiny", "--mesh=data=1"]
    started = tool("tagger.train", *flags, "--encoder", encoder, "--workdir", run, "--steps=2")
    assert "40 sentences to train on, and 60 to evaluate on" in started.err
    assert f"--workdir '{run}'" in started.out
    resumed = tool("tagger.train", *flags, "--encoder", encoder, "--workdir", run, "--steps=3")
    assert "Resuming from step 2" in resumed.err
    assert resumed.status == 0

    shutil.rmtree(encoder)  # The run has its copy, and hands it on.
    assert tool("tagger.train", *flags, "--init_from", run, "--workdir=next [2]", "--steps=1").out
    scores = json.loads(tool("tagger.evaluate", "--workdir=next [2]", "--data", treebank).out)
    assert scores["words"] == sum(map(len, treebanks.sentences(40)))

    text = Path("text [?].txt")
    text.write_text("'n bigot\n\u2019n bigot\n")
    tagged = tool("tagger.tag", "--workdir", run, "--input", text, "--confidence").out
    words = [line.split("\t") for line in tagged.splitlines() if "\t" in line]
    assert [fields[1] for fields in words] == ["'n", "bigot", "\u2019n", "bigot"]
    assert [fields[3:] for fields in words[:2]] == [fields[3:] for fields in words[2:]]
