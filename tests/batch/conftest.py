import pytest

from .. import fields


@pytest.fixture
def folder(tmp_path):
    """A folder of eight different cutouts."""
    (path := tmp_path / "in").mkdir()
    for seed in range(8):
        fields.hdus(fields.star_field(seed=seed)[0]).writeto(path / f"cutout{seed}.fits")
    return path
