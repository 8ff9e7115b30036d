import hashlib

from longloom.common.base.checksums import Fingerprint


def test_an_edit_in_the_middle_changes_the_fingerprint_but_not_the_released_one(tmp_path):
    mebibyte, path = bytes(1 << 20), tmp_path / "weights"
    found = []
    for middle in (b"a", b"b"):
        path.write_bytes(mebibyte + middle + mebibyte)
        found.append(Fingerprint([path]).whole)
        assert Fingerprint([path]).of_ends == hashlib.sha256(2 * mebibyte).hexdigest()[:12]
    assert found[0] != found[1]
