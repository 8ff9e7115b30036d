import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longloom.common.base import text
from longloom.common.base.errors import UserError
from longloom.common.base.text import TextReader

CLEAN = "naïve 糸\n\n  indented\nno final newline"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        gzip.compress(CLEAN.encode("utf-8-sig")),
    ],
    ids=["plain", "bom", "utf16", "crlf", "cr", "gzip"],
)
def test_saved_variants_read_as_the_clean_file(tmp_path, monkeypatch, saved):
    monkeypatch.setattr(text, "BLOCK_BYTES", 5)
    (path := tmp_path / "a.txt").write_bytes(saved)
    assert b"".join(TextReader().blocks(path)) == CLEAN.encode()
    assert list(TextReader().lines(path)) == CLEAN.encode().split(b"\n")


@given(data=st.binary().filter(lambda data: not data.startswith(b"\x1f\x8b")))
def test_the_bytes_encoding_changes_nothing(tmp_path_factory, data):
    (path := tmp_path_factory.getbasetemp() / "raw").write_bytes(data)
    assert b"".join(TextReader("bytes").blocks(path)) == data


def test_invalid_utf8_names_its_line(tmp_path):
    (path := tmp_path / "a.txt").write_bytes("one\ntwo\ncafé\n".encode("cp1252"))
    with pytest.raises(UserError, match=r"a\.txt, line 3.*--encoding"):
        TextReader().text(path)
    assert TextReader("cp1252").text(path) == "one\ntwo\ncafé\n"


def test_a_cut_gzip_file_is_an_error(tmp_path):
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(CLEAN.encode())[:-12])
    with pytest.raises(UserError, match="damaged gzip"):
        TextReader().text(path)


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("title\n吾輩は猫である。", "shift_jis"),
        ("①の問題です", "cp932"),
        ("吾輩は猫である。", "euc_jp"),
        ("“naïve” café, don\u2019t", "windows-1252"),
        ("plain words", "utf-16-le"),
    ],
)
def test_the_likely_encoding_is_suggested(tmp_path, content, encoding):
    (path := tmp_path / "a.txt").write_bytes(content.encode(encoding))
    with pytest.raises(UserError, match=f"--encoding {encoding},"):
        TextReader().text(path)
    assert TextReader(encoding).text(path) == content


def test_real_shift_jis_is_recognised(data):
    for path in (files := list(data.glob("ja/_original_sjis/**/*.txt"))):
        with pytest.raises(UserError, match=r"--encoding (shift_jis|cp932),"):
            TextReader().text(path)
    assert files


def test_utf8_is_not_garbled_by_a_wrong_encoding(tmp_path):
    (path := tmp_path / "a.txt").write_text(CLEAN)
    assert TextReader("windows-1252").text(path) == CLEAN


def test_the_limits_refuse_by_name(tmp_path, monkeypatch):
    for limit in ("LONGEST_LINE", "LARGEST_WHOLE_FILE", "_FREELY_EXPANDED"):
        monkeypatch.setattr(text, limit, 1 << 20)
    (path := tmp_path / "a.txt").write_bytes(b"[" * (3 << 20))
    with pytest.raises(UserError, match="a line of more than 1 MiB"):
        list(TextReader().lines(path))
    with pytest.raises(UserError, match="more than 1 MiB, the limit"):
        TextReader().text(path)
    with pytest.raises(UserError, match="line 1: not valid JSON"):
        list(text.json_records([path.read_bytes()], path, "text", str))
    path.write_bytes(gzip.compress(b"\n" * (3 << 20)))
    with pytest.raises(UserError, match="expands to more than 200 times"):
        list(TextReader().blocks(path))
