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
