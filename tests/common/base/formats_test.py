import pytest

from longloom.common.base.errors import UserError
from longloom.common.base.formats import Format


def doubled(record):
    return record | {"x": 2 * record["x"]}


def renamed(record):
    return record | {"y": record["x"]}


def test_an_older_file_passes_each_later_migration_and_stays_as_it_is(tmp_path):
    path, newest = tmp_path / "a.json", Format("thing", [doubled, renamed])
    for migrations, expected in [([], 6), ([doubled], 3)]:
        Format("thing", migrations).write(path, {"x": 3})
        stored = path.read_bytes()
        assert newest.read(path).items() >= {"y": expected, "format_version": 3}.items()
        assert path.read_bytes() == stored


def test_only_a_newer_file_asks_for_an_upgrade(tmp_path):
    Format("thing", [doubled]).write(tmp_path / "a.json", {"x": 1})
    with pytest.raises(UserError, match=r"version 2.*Upgrade"):
        Format("thing").read(tmp_path / "a.json")
    (tmp_path / "a.json").write_text('{"format": "thing", "format_version": 0}')
    with pytest.raises(UserError, match="damaged"):
        Format("thing").read(tmp_path / "a.json")
