"""A real treebank, with hundreds of tags and 40% unseen words."""

from longloom.tagger.evaluate import evaluate
from longloom.tagger.load import load
from longloom.tagger.presets import preset
from longloom.tagger.train import train


def test_spelling_is_what_tags_lithuanian(data, tmp_path):
    train_file, dev = (data / f"ud/lt_alksnis/lt_alksnis-ud-{x}.conllu" for x in ("train", "dev"))
    found = {}
    for spelling in (True, False):
        config = preset("tiny", {"training.steps": 250, "model.spelling": spelling})
        run = train(config, data=train_file, workdir=tmp_path / str(spelling)).workdir
        found[spelling] = evaluate(load(run), dev)
    assert found[True]["words"] == 11_444
    assert found[True]["upos"] > 80 > found[False]["upos"]
    assert found[True]["unseen"]["xpos"] > found[False]["unseen"]["xpos"] + 20
