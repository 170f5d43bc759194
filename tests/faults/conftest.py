import pytest
from faults.rig import small_store


@pytest.fixture
def scene(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return small_store(tmp_path)
