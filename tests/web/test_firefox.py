"""One journey in Firefox, behind the TLS proxy."""

import pytest
from web.browsers import firefox
from web.world import ARTICLE, SENTENCE

import cas
from cas.core.times import SECOND
from cas.web.guard import SESSION_SECONDS

WebDriverWait = pytest.importorskip("selenium.webdriver.support.wait").WebDriverWait
ENTER = "\ue007"


def test_a_session_in_firefox_until_the_clock_ends_it(filled, proxied, clock, tmp_path):
    def shows(text):
        WebDriverWait(page, 30, 0.05).until(
            lambda _: text in (page.execute_script("return document.body?.innerText") or "")
        )

    with firefox() as page:
        page.get(proxied)
        page.find_element("name", "token").send_keys(cas.create_token(filled, "Counsel", "governance").token, ENTER)
        shows("Overview")
        (cookie,) = page.get_cookies()
        assert cookie["secure"] and cookie["name"].startswith("__Host-")
        page.find_element("name", "q").send_keys(SENTENCE, ENTER)
        shows("100% of the passage")
        page.find_element("link text", ARTICLE).send_keys(ENTER)
        shows("On what terms")
        page.back()
        page.refresh()
        shows("100% of the passage")
        cas.checkpoint(filled, kept := tmp_path / "kept.cbor")
        page.get(f"{proxied}/check")
        page.find_element("name", "file").send_keys(str(kept))
        page.find_element("name", "key").send_keys(ENTER)
        shows("The checkpoint holds")
        page.get(f"{proxied}/review")
        waiting = cas.review_queue(filled).total
        page.find_element("css selector", "article").send_keys("r")
        shows(f"{waiting - 1} documents to decide")
        clock.advance(SESSION_SECONDS * SECOND)
        page.refresh()
        shows("Sign in to prov")
