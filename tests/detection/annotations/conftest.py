import warnings

import pytest


@pytest.fixture(autouse=True)
def _in_an_empty_folder_without_unexpected_warnings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield
