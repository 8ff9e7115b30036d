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
def test_another_encoding_is_refused_until_it_is_named(tmp_path, content, encoding):
    (path := tmp_path / "a.txt").write_bytes(content.encode(encoding))
    with pytest.raises(UserError, match="--encoding"):
        TextReader().text(path)
    assert TextReader(encoding).text(path) == content


def test_real_shift_jis_is_read_when_named(data):
    (path,) = data.glob("ja/_original_sjis/*.txt")
    with pytest.raises(UserError, match="shift_jis"):
        TextReader().text(path)
    assert TextReader("shift_jis").text(path) == path.read_text("shift_jis")


def test_the_encoding_is_obeyed_with_a_warning_if_the_file_may_be_utf8(tmp_path, caplog):
    (path := tmp_path / "a.txt").write_text("café")
    assert TextReader("windows-1252").text(path) == "cafÃ©"
    assert "valid UTF-8 too" in caplog.text


@pytest.mark.parametrize("marked", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_outranks_the_flag(tmp_path, marked):
    (path := tmp_path / "a.txt").write_text(CLEAN, marked)
    assert TextReader("windows-1252").text(path) == CLEAN


def test_text_that_starts_as_utf7_does_stays_text(tmp_path):
    (path := tmp_path / "a.txt").write_text("+/v8 1+1")
    assert TextReader().text(path) == "+/v8 1+1"


def test_utf16_without_a_mark_needs_its_byte_order(tmp_path):
    (path := tmp_path / "a.txt").write_text(CLEAN, "utf-16-le")
    with pytest.raises(UserError, match="utf-16-le"):
        TextReader("utf-16").text(path)


def test_the_limits_refuse_by_name(tmp_path, monkeypatch):
    for limit in ("LONGEST_LINE", "LARGEST_WHOLE_FILE", "_FREELY_EXPANDED"):
        monkeypatch.setattr(text, limit, 1 << 20)
    (path := tmp_path / "a.txt").write_bytes(b"[" * (3 << 20))
    with pytest.raises(UserError, match="a line of more than 1 MiB"):
        list(TextReader().lines(path))
    with pytest.raises(UserError, match="more than 1 MiB, the limit"):
        TextReader().text(path)
    path.write_bytes(gzip.compress(b"\n" * (3 << 20)))
    with pytest.raises(UserError, match="expands to more than 200 times"):
        list(TextReader().blocks(path))
