from functools import partial

import pytest
from web.browsers import DESK, behind_tls, chromium, picture, press
from web.canaries import plant
from web.world import User, fill, serving

import cas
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
def planted(filled, user):
    return plant(filled, user)


@pytest.fixture
def address(store):
    with serving(store) as url:
        yield url


@pytest.fixture
def proxied(filled, tmp_path):
    with behind_tls(filled, tmp_path / "proxy") as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def sign_in(browser, filled, proxied):
    """Opens a signed-in page in Chromium, through the TLS proxy.

    Afterwards it checks that no page broke its content policy, raised an error or asked another host.
    """
    contexts, faults = [], []

    def open_page(role, name):
        contexts.append(browser.new_context(base_url=proxied, viewport=DESK, ignore_https_errors=True))
        page = contexts[-1].new_page()
        page.set_default_timeout(30_000)
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith(proxied) or faults.append(request.url))
        page.goto("/")
        picture(page, "sign-in")
        page.get_by_label("Token").fill(cas.create_token(filled, name, role).token)
        press(page, "Sign in")
        assert page.locator("h1").inner_text() == "Overview"
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []
