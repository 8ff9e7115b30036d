"""Folders of source code."""

import pytest

from longloom.common.base.trees import SourceTree
from longloom.datasets.store.prepare import open_dataset
from longloom.datasets.text.corpus import Corpus

FILES = {
    "main.py": b"import lib\r\n",
    "package.json": b'{"text": 1}',
    "lib/Makefile": b"all:\n",
    "lib/util.py": "name = '糸'".encode(),
    "lib/util.so": b"ELF" + bytes(3) + b"plain" * 99,
    "logo.png": b"\x89PNG\xff",
    ".git/config": b"[core]",
}


@pytest.fixture
def project(tmp_path):
    for name, content in FILES.items():
        path = tmp_path / "all [1]" / "one" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return tmp_path / "all [1]" / "one"


def texts(source):
    corpus = Corpus.whole(open_dataset(source))
    spans = zip(corpus.starts, corpus.text_stops, strict=True)
    return [corpus.dataset.tokenizer.to_text(corpus.dataset.read(*span)) for span in spans]


def test_a_folder_of_code_gives_its_text_and_counts_the_rest(project, tool, tmp_path):
    result = tool("datasets.documents", "--input", project, "--output", tmp_path / "out")
    assert "1 hidden" in result.err and "2 that are binary" in result.err
    expected = ["import lib\n", '{"text": 1}', "all:\n", "name = '糸'"]
    assert texts(tmp_path / "out") == texts(project) == expected


def test_patterns_match_names_and_paths(project, tool, tmp_path):
    assert texts(SourceTree(project, ["*.py"])) == ["import lib\n", "name = '糸'"]
    assert texts(SourceTree(project, ["lib/*"])) == ["all:\n", "name = '糸'"]
    flags = "--input", project, "--output", tmp_path / "out", "--include=*.rs"
    tool("datasets.documents", *flags).refused("6 that no --include matches")


def test_each_folder_can_be_one_document(project, tool, tmp_path):
    (project.parent / "two").mkdir()
    (project.parent / "two" / "a.py").write_text("pass")
    flags = "--input", project.parent / "*", "--include=*.py", "--split=folder"
    assert tool("datasets.documents", *flags, "--output", tmp_path / "out").status == 0
    assert texts(tmp_path / "out") == ["import lib\n\nname = '糸'", "pass"]


def test_a_stray_text_file_does_not_hide_the_code_in_silence(project, tool, tmp_path):
    (project / "requirements.txt").write_text("numpy")
    result = tool("datasets.documents", "--input", project, "--output", tmp_path / "out")
    assert "Warning: Most files" in result.err and "--include" in result.err


def test_a_trainer_reads_a_table_without_text_as_it_stands(tmp_path):
    (tmp_path / "prices.csv").write_text(content := "item,price\ntea,2\n")
    assert texts(tmp_path / "prices.csv") == [content]
