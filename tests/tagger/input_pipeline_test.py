"""nlp_seq's two tests, and the faults that its pipeline had."""

import itertools

import pytest

from longloom.tagger.compat.input_pipeline import (
    CoNLLAttributes,
    create_vocabs,
    sentence_dataset_dict,
)
from tests.support import treebanks

ROWS = [
    "1\tThey\tthey\tPRON\tPRP\tCase=Nom|Number=Plur\t2\tnsubj\n",
    "2\tbuy\tbuy\t VERB\tVBP\tNumber=Plur|PTense=Pres\t0\troot\n",
    "3\tbooks\tbook\tNOUN\tNNS\tNumber=Plur\t2\tobj\n",
    "4\t.\t.\tPUNCT\t.\t_\t2\tpunct\n\n",
]
FIXTURE = "".join(ROWS * 2) + "1\tNY\tNY\tNOUN\tNNS\tNumber=Singular\t0\troot\n\n"


@pytest.fixture
def batches(tmp_path):
    def read(text=FIXTURE, targets=(CoNLLAttributes.XPOS,), **options):
        path = tmp_path / "data.conll"
        path.write_text(text)
        options = {"batch_size": 2, "bucket_size": 10, "repeat": 1} | options
        inputs = [CoNLLAttributes.FORM]
        return iter(
            sentence_dataset_dict(str(path), create_vocabs(path), inputs, targets, **options)
        )

    return read


def test_input_target_batch(batches):
    batch = next(batches())
    assert batch["inputs"].numpy().tolist() == [[2, 3, 4, 5, 6, 0, 0, 0, 0, 0]] * 2
    assert batch["targets"].numpy().tolist() == [[2, 4, 5, 3, 6, 0, 0, 0, 0, 0]] * 2
    assert batch["inputs"].dtype == "float32"


def test_input_batch(batches):
    batch = next(batches(targets=[]))
    assert list(batch) == ["inputs"]
    assert batch["inputs"].numpy().tolist() == [[2, 3, 4, 5, 6, 0, 0, 0, 0, 0]] * 2


def test_it_is_endless_without_repeat(batches):
    assert len(list(batches())) == 2
    assert len(list(itertools.islice(batches(repeat=None), 50))) == 50


def test_words_alone_count_none_is_cut_and_none_is_reserved(batches):
    text = treebanks.conllu([[(form, "X", "<u>", "_") for form in ["<p>", "a", "a", "<r>"]]])
    rest = "\t_" * 8
    text = text.replace("\n1\t", f"\n1-2\tboth{rest}\n1\t").replace(
        "\n\n", f"\n4.1\tno{rest}\n\n\n"
    )
    (batch,) = batches(text, bucket_size=3)
    assert batch["inputs"].numpy().tolist() == [[2, 4, 3, 3, 5]]
    assert batch["targets"].numpy().tolist() == [[2, 3, 3, 3, 3]]
