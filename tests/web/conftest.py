from functools import partial

import pytest
from web.world import User, fill, serving

from cas.web.app import create_app


@pytest.fixture
def filled(store):
    fill(store)
    return store


@pytest.fixture
def app(store):
    return create_app(store)


@pytest.fixture
def user(app, store):
    """Makes a user of a role. Ask for `filled` too if the store should hold something."""
    return partial(User, app, store)


@pytest.fixture
def address(store):
    with serving(store) as url:
        yield url
