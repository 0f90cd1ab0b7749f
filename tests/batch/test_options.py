import pytest

from astro_fluxflow import InputError, UsageError, measure_many, superresolve, superresolve_many
from astro_fluxflow.superres.options import Options


def test_the_groups_hold_the_keywords_and_defaults_of_superresolve():
    assert Options().keywords() | {"output": None, "overwrite": False} == superresolve.__kwdefaults__


@pytest.mark.parametrize("value", [4, None])
@pytest.mark.parametrize("part", [{}, {"targets": "absent.csv", "size": 10}])
def test_a_misspelt_option_stops_a_batch_before_it_starts(value, part, field_file, tmp_path):
    with pytest.raises(UsageError, match="no option scael; use scale"):
        superresolve_many(field_file, output_dir=tmp_path / "out", scael=value, **part)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("option", [{"scale": 3}, {"steps": 0}, {"threads": 0}, {"device": "gpu"}])
def test_an_impossible_value_stops_a_batch_before_it_starts(option, field_file, tmp_path):
    with pytest.raises(InputError, match=f"{next(iter(option))} must be"):
        superresolve_many(field_file, output_dir=tmp_path, **option)


def test_a_misspelt_option_stops_a_batch_of_catalogues(field_file):
    with pytest.raises(UsageError, match="no option aperture; use apertures"):
        measure_many(field_file, aperture=[1])
