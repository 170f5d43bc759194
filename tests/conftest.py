import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of public test data, which is not part of the project."""
    folder = Path(os.environ.get("PROV_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"public test data is absent: set PROV_TEST_DATA (looked in {folder})")
    return folder
