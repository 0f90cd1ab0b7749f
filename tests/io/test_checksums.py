import hashlib

from astro_fluxflow.io import checksums


def test_a_file_is_read_only_if_its_size_could_match(tmp_path, monkeypatch):
    for name, text in ("input", "abc"), ("copy", "abc"), ("twin", "xyz"), ("longer", "abcd"):
        (tmp_path / name).write_text(text)
    known = [checksums.identify(tmp_path / "input")[1]]
    assert checksums.is_among(tmp_path / "copy", known)
    assert not checksums.is_among(tmp_path / "twin", known)
    with monkeypatch.context() as patch:
        patch.setattr(checksums, "identify", None)
        assert not checksums.is_among(tmp_path / "longer", known)
    assert checksums.is_among(tmp_path / "longer", [hashlib.sha256(b"abcd").hexdigest()])
