import inspect

import pytest

import astro_fluxflow as aff

FUNCTIONS = [name for name in aff.__all__ if inspect.isfunction(getattr(aff, name))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_public_function_says_what_it_returns_and_has_an_example(name):
    function = getattr(aff, name)
    lines = inspect.getdoc(function).splitlines()
    assert "Examples" in lines
    assert "Returns" in lines or inspect.signature(function).return_annotation is None
