"""Counsel's decisions and reports in real browsers: Back, reload, double clicks, two tabs and the keyboard."""

from pathlib import Path

import pytest
from web.browsers import DESK, PHONE, firefox, follow, picture, press
from web.world import ARTICLE

import cas

expect = pytest.importorskip("playwright.sync_api").expect


def key(page, name):
    with page.expect_navigation():
        page.keyboard.press(name)


def look(page, name):
    """Each page fits a phone."""
    picture(page, name)
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], name
    picture(page, f"{name}-phone")
    page.set_viewport_size(DESK)


def test_the_keyboard_decides_the_document_that_was_read(sign_in, filled):
    page, items = sign_in("governance", "Ann"), cas.review_queue(filled).items
    follow(page, "Review")
    other = page.context.new_page()
    other.goto(page.url)
    page.keyboard.type("jjj")
    key(page, "o")
    page.go_back()
    page.reload()
    expect(page.locator("article").nth(3)).to_be_focused()
    key(page, "r")
    expect(page.get_by_role("status")).to_contain_text(f"Ann rejected {items[3].url}")
    assert cas.review_queue(filled).items == items[:3]
    expect(page.get_by_role("status")).to_be_in_viewport()
    look(page, "review-decided")
    head = filled.folder.head()
    page.go_back()  # the document in hand has gone, and none takes its place
    page.keyboard.press("r")
    with other.expect_navigation():
        other.get_by_role("button", name="Approve").nth(3).click()
    expect(other.get_by_role("alert")).to_contain_text("Nothing was changed")
    other.keyboard.press("a")
    picture(other, "review-conflict")
    assert filled.folder.head() == head
    key(other, "u")
    assert cas.review_queue(filled).items == items
    with other.expect_navigation():
        other.get_by_role("button", name="Approve").first.dblclick(delay=20)
    expect(other.get_by_role("status")).to_contain_text("Ann approved")
    assert cas.review_queue(filled).items == items[1:]
    follow(other, "Earlier decisions")
    look(other, "review-decisions")


def test_from_a_letter_to_its_reply(sign_in, filled):
    page = sign_in("governance", "Ann")
    Path("list.csv").write_text(f"URL\n{ARTICLE}\nhttps://harbour.example/news/1?share=1\nhttps://far.example/a\n")
    follow(page, "Takedowns")
    page.get_by_label("Who asked").fill("Orchard Press, legal@orchard.example")
    page.get_by_label("Received on").fill("2026-03-03")
    page.get_by_label("Reason").fill("Copyright claim")
    page.get_by_label("Which").fill("not a URL")
    page.get_by_label("Or a list").set_input_files("list.csv")
    look(page, "takedowns")
    press(page, "Preview the takedown")
    expect(page.get_by_role("alert")).to_contain_text("not a URL")
    page.get_by_label("Which").fill("")
    press(page, "Preview the takedown")
    look(page, "takedown-near")
    press(page, "Include the similar")
    follow(page, "Change the request")
    expect(page.get_by_label("Reason")).to_have_value("Copyright claim")
    page.go_back()
    page.reload()
    with page.expect_navigation():
        page.get_by_role("button", name="Withhold 2 documents").dblclick(delay=20)
    page.get_by_label("Organisation").fill("Acme Ltd")
    page.get_by_label("Contact").fill("legal@acme.example")
    assert len(cas.list_rules(filled)) == 1
    press(page, "Save for all replies")
    press(page, "Lift for https://far.example/a")
    look(page, "takedown")
    press(page, "Open the reply")
    expect(page.locator("main")).to_contain_text("received on 3 March 2026")
    assert not any(word in page.content() for word in ("run-1", "example-1b", "Copyright claim"))
    expect(page.locator("main")).to_contain_text("https://far.example/a: no document matched at the time")
    look(page, "reply")
    page.go_back()
    press(page, "Mark as sent")
    follow(page, "Takedowns")
    look(page, "takedowns-list")
    follow(page, "legal holds")
    page.get_by_label("Matter").fill("Orchard v Acme")
    page.get_by_label("Which").fill(ARTICLE)
    press(page, "Place the hold")
    look(page, "holds")
    assert [each.by for each in cas.list_holds(filled)] == ["Ann"]


def test_the_eu_summary_is_finished_and_published(sign_in, filled):
    page = sign_in("governance", "Ann")
    follow(page, "Reports")
    look(page, "reports")
    follow(page, "EU training content summary")
    for box in page.locator("textarea:not([name*=comments], [name='a.model'])").all():
        box.fill("Our own words")
    for no in page.get_by_label("No", exact=True).all():
        no.check()
    page.get_by_label("placed on the Union market").fill("2001-01-01")
    page.get_by_label("(SME)").check()
    press(page, "Save and preview")
    expect(page.get_by_role("alert")).to_contain_text("collected later")
    look(page, "report-questions")
    page.get_by_label("placed on the Union market").fill("2099-01-01")
    press(page, "Save and preview")
    press(page, "Record as published version 1")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the page").click()
    published = Path(download.value.path()).read_text()
    assert published == cas.report(filled, "eu", model="example-1b", clean=True).html() and "SME" in published
    follow(page, "Change the answers")
    page.get_by_label("legal name").fill("Acme plc")
    press(page, "Save and preview")
    expect(page.locator(".changes")).to_contain_text("Acme plc")
    look(page, "report-status")
    page.goto("/report/published?model=example-1b&number=1")
    picture(page, "report-published")


def test_back_and_the_keyboard_in_firefox(filled, proxied):
    wait = pytest.importorskip("selenium.webdriver.support.wait").WebDriverWait
    items, enter = cas.review_queue(filled).items, "\ue007"

    def shows(text):
        script = "return document.readyState == 'complete' ? document.body.innerText : ''"
        wait(page, 30, 0.05).until(lambda _: text in (page.execute_script(script) or ""))

    with firefox() as page:
        page.get(f"{proxied}/review")
        page.find_element("name", "token").send_keys(cas.create_token(filled, "Ann", "governance").token, enter)
        shows("to decide")
        for each in "jjjo":
            page.switch_to.active_element.send_keys(each)
        shows("On what terms")
        page.back()
        shows("to decide")
        page.switch_to.active_element.send_keys("r")
        shows(f"Ann rejected {items[3].url}")
        page.get(f"{proxied}/takedowns?kind=url&values={ARTICLE}")
        page.find_element("name", "reason").send_keys("Asked", enter)
        shows("Nothing has changed yet")
        page.find_element("css selector", "main button.primary").send_keys(enter)
        shows("The takedown is made")
        page.back()
        page.refresh()
        shows("This takedown has been made")
