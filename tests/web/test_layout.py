"""Every page on a phone, and the search with the keyboard and the browser's own buttons."""

from urllib.parse import urlsplit

from web.browsers import DESK, PHONE, picture
from web.crawling import crawl
from web.world import ARTICLE, SENTENCE

import cas

# What sticks out of the screen, other than in a box that scrolls by itself; and controls that have no name.
_FAULTS = """() => [
  ...[...document.querySelectorAll("main *, header *")]
    .filter(each => each.getBoundingClientRect().right > innerWidth && !each.closest(".graph, pre")),
  ...[...document.querySelectorAll("input:not([type=hidden]), select, textarea")]
    .filter(each => !each.labels.length && !each.ariaLabel),
].map(each => each.outerHTML.slice(0, 80))"""


def test_every_page_fits_a_phone(sign_in, user, planted):
    visits = crawl(user("governance"), planted[0])
    ours = (each for each in visits if each.method == "GET" and each.status == 200 and "· prov</title>" in each.text)
    addresses = {each.path: each.address for each in reversed(list(ours)) if "found=" not in each.address}
    page, faults = sign_in("governance", "Counsel"), {}
    page.set_viewport_size(PHONE)
    for address in addresses.values():
        page.goto(address)
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        faults[address] = page.evaluate(_FAULTS)[:3]
        picture(page, f"phone{urlsplit(address).path.replace('/', '-')}")
    assert len(addresses) > 15 and {address: found for address, found in faults.items() if found} == {}


def test_a_passage_by_keyboard_with_back_and_reload(sign_in, filled):
    page = sign_in("governance", "Counsel")
    page.set_viewport_size(DESK)
    for key in ("Tab", "Enter", "Tab", "Tab"):  # past the sections, and the dataset's link
        page.keyboard.press(key)
    page.keyboard.insert_text(SENTENCE)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    with page.expect_navigation():
        page.get_by_role("link", name=ARTICLE).press("Enter")
    page.go_back()
    page.reload()
    assert "100% of the passage" in page.inner_text("main")
    assert [each.operation for each in cas.log(filled, 2)] == ["access", "add"]
