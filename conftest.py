"""The examples of the manual and of docstrings write their files in a folder of their own."""

import pytest


@pytest.fixture(autouse=True)
def _examples_in_empty_folder(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
