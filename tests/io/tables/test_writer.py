import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from astropy.table import MaskedColumn, QTable

from astro_fluxflow import write_table
from astro_fluxflow.io.tables import writer


def catalog(count):
    rng = np.random.default_rng(0)
    flux = np.where(np.arange(count) % 1000 == 999, np.nan, rng.normal(size=count))
    columns = {
        "id": np.arange(count, dtype=np.int32),
        "flux": flux * units.Unit("nanomaggy"),
        "p_star": flux.astype(np.float32),
        "flags": np.arange(count, dtype=np.int16),
        "name": np.array(["é" * (row % 3) + "x" * (row // 2000) for row in range(count)], str),
    }
    return QTable(columns, meta={"AFFTABLE": "catalog"})


@pytest.mark.parametrize("count", [0, 1, 4500])
def test_rows_written_in_blocks_are_the_bytes_that_astropy_writes(count, tmp_path, monkeypatch):
    write_table(catalog(count), tmp_path / "blocks.fits")
    monkeypatch.setattr(writer, "_needs_no_encoding", lambda column: False)
    write_table(catalog(count), tmp_path / "whole.fits")
    assert (tmp_path / "blocks.fits").read_bytes() == (tmp_path / "whole.fits").read_bytes()


@pytest.mark.parametrize(
    "column",
    [np.array([True, False]), np.array([1, 2**63], np.uint64), np.eye(2), MaskedColumn([1, 2], mask=[1, 0])],
)
def test_a_column_that_fits_encodes_is_read_back(column, tmp_path):
    table = catalog(2)
    table["added"] = column
    write_table(table, tmp_path / "table.fits")
    with fits.open(tmp_path / "table.fits") as hdus:
        assert QTable.read(hdus[1])["added"].tolist() == column.tolist()
