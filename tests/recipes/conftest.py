import pytest
from recipes.kitchen import add


@pytest.fixture
def ten(store):
    add(store, range(10))
    return store
