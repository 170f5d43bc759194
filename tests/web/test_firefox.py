"""One journey in Firefox, behind the TLS proxy."""

import pytest
from web.browsers import firefox

import cas
from cas.core.times import SECOND
from cas.web.guard import SESSION_SECONDS

WebDriverWait = pytest.importorskip("selenium.webdriver.support.wait").WebDriverWait
ENTER = "\ue007"


def test_a_session_in_firefox_until_the_clock_ends_it(filled, proxied, clock):
    def shows(text):
        WebDriverWait(page, 30, 0.05).until(
            lambda _: text in page.execute_script("return document.body?.innerText ?? ''")
        )

    with firefox() as page:
        page.get(proxied)
        page.find_element("name", "token").send_keys(cas.create_token(filled, "Counsel", "governance").token, ENTER)
        shows("Overview")
        (cookie,) = page.get_cookies()
        assert cookie["secure"] and cookie["name"].startswith("__Host-")
        clock.advance(SESSION_SECONDS * SECOND)
        page.refresh()
        shows("Sign in to prov")
