"""The main journeys, in headless Chromium."""

from pathlib import Path

import pytest
from web.browsers import follow, picture, press
from web.world import ARTICLE, EMAIL, SCRIPTED, SENTENCE, record_of

import cas

expect = pytest.importorskip("playwright.sync_api").expect


def test_from_a_quotation_to_a_receipt(sign_in, filled):
    page = sign_in("governance", "Counsel")
    picture(page, "overview")
    follow(page, "Search")
    page.get_by_role("searchbox").fill(SENTENCE)
    press(page, "Search")
    picture(page, "quotation")
    follow(page, ARTICLE)
    for label in ("Evidence", "Fetched", "Text extracted", "Masked", "v1", "run-1"):
        expect(page.locator("svg")).to_contain_text(label)
    assert EMAIL not in page.content()
    picture(page, "document")
    follow(page, "Start a takedown")
    page.get_by_label("Reason").fill("The publisher wrote to us")
    page.get_by_label("Erase.").check()
    press(page, "Preview the takedown")
    expect(page.locator("main")).to_contain_text("example-1b")
    picture(page, "takedown-preview")
    assert not cas.list_rules(filled)
    page.get_by_label("cannot be undone").fill("erase")
    press(page, "Erase for good")
    picture(page, "erasure")
    page.get_by_text("For your files, and").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the signed file").click()
    assert cas.verify_receipt(Path(download.value.path()).read_bytes())["erased"] == 3
    follow(page, "Open the receipt")
    expect(page.get_by_text("Counsel", exact=True)).to_be_visible()
    picture(page, "receipt")


def test_the_queue_by_keyboard_alone(sign_in, filled):
    page, before = sign_in("governance", "Counsel"), cas.review_queue(filled).items
    follow(page, "Review")
    page.keyboard.type("jjk")
    expect(page.locator("article").nth(1)).to_be_focused()
    picture(page, "review")
    with page.expect_navigation():
        page.keyboard.press("a")
    expect(page.locator("article").nth(1)).to_be_focused()
    page.keyboard.type("nan agency refused\n")
    assert cas.review_queue(filled).total == len(before) - 1
    with page.expect_navigation():
        page.keyboard.press("r")
    assert cas.review_queue(filled).items == [before[0], *before[3:]]
    assert cas.log(filled)[0].message.startswith("Rejected") and cas.log(filled)[0].message.endswith(
        "an agency refused"
    )


def test_an_engineer_asks_and_counsel_grants(sign_in, filled):
    engineer, counsel = sign_in("engineer", "Data engineer"), sign_in("governance", "Counsel")
    engineer.get_by_role("searchbox").fill("members.example")
    press(engineer, "Search")
    follow(engineer, "https://members.example/[hidden]")
    assert "Zorvath" not in engineer.content()
    engineer.get_by_label("Why you need it").fill("To check a masking fault")
    picture(engineer, "document-engineer")
    press(engineer, "Ask for raw access")
    follow(counsel, "Access")
    picture(counsel, "access")
    press(counsel, "Grant")
    engineer.go_back()
    engineer.reload()
    press(engineer, "Show the raw record")
    expect(engineer.locator("main")).to_contain_text("Zorvath")
    picture(engineer, "raw")
    engineer.goto("/history")
    expect(engineer.get_by_role("alert")).to_contain_text("The engineer role may not see history")
    picture(engineer, "refused")
    follow(counsel, "History")
    expect(counsel.get_by_role("row").nth(1)).to_contain_text("Data engineer")
    picture(counsel, "history")


def test_an_auditor_compares_reports_and_proves(sign_in):
    page = sign_in("auditor", "Auditor")
    follow(page, "Snapshots")
    picture(page, "snapshots")
    press(page, "Compare")
    expect(page.locator("h1")).to_have_text("From archive to v1")
    picture(page, "diff")
    page.goto("/snapshot?name=v1")
    picture(page, "snapshot")
    page.goto("/search?q=harbour.example")
    picture(page, "search")
    follow(page, "https://harbour.example/tides")
    expect(page.locator("svg")).to_contain_text("Duplicate")
    picture(page, "document-duplicate")
    page.go_back()
    follow(page, "Get a proof")
    press(page, "Make the proof")
    expect(page.get_by_role("heading", name="It is in v1")).to_be_visible()
    picture(page, "proof")
    follow(page, "Reports")
    picture(page, "reports")
    press(page, "Governance checklist")
    expect(page.locator("h1")).to_have_text("Governance checklist")


def test_crawled_markup_and_addresses_stay_text(sign_in, filled):
    page = sign_in("governance", "Counsel")
    for url, shown in ((SCRIPTED, "<script>alert(1)</script>"), ("javascript:document.title='run'", "javascript:")):
        page.goto(f"/document?id={record_of(filled, url)}")
        expect(page.locator("h1")).to_have_text(url)
        assert page.locator("main script, main img, a[href]:not([href^='/'], [href^='#'])").count() == 0
        press(page, "Show the raw record")
        expect(page.locator("main")).to_contain_text(shown)
        assert page.locator("main script, main img").count() == 0 and page.title() == "Raw record · prov"
