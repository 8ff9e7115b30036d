import pytest

from longloom.common.base.cache import cache_folder
from longloom.common.base.errors import UserError
from longloom.common.base.files import find_files, new_folder, write_atomically


def test_a_failed_folder_leaves_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError), new_folder(tmp_path / "out") as folder:
        (folder / "half").write_text(str(1))
        raise ZeroDivisionError
    assert list(tmp_path.iterdir()) == []


def test_a_folder_with_files_is_not_replaced(tmp_path):
    (tmp_path / "mine").write_text("keep")
    with pytest.raises(UserError, match="already exists"), new_folder(tmp_path):
        pass
    assert (tmp_path / "mine").read_text() == "keep"


def test_folders_and_globs_give_sorted_visible_files(tmp_path):
    folder = tmp_path / "odd [name]"
    (folder / "sub").mkdir(parents=True)
    for name in ("b.txt", "a.txt", ".DS_Store", "sub/c.txt"):
        (folder / name).touch()
    assert [file.name for file in find_files(folder)] == ["a.txt", "b.txt", "c.txt"]
    assert [file.name for file in find_files(tmp_path / "*" / "*.txt")] == ["a.txt", "b.txt"]


def test_a_failed_write_names_the_file_that_was_asked_for(tmp_path):
    (tmp_path / "run.json").mkdir()
    with pytest.raises(OSError, match="cannot be written") as caught:
        write_atomically(tmp_path / "run.json", b"{}")
    assert caught.value.filename == str(tmp_path / "run.json")


def test_an_unusable_cache_falls_back(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("LONGLOOM_CACHE", str(tmp_path / "file"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert cache_folder("x").is_dir()
