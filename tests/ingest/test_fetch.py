from pathlib import Path

import pytest
from loopback_site import moved, serve
from samples import page

import cas

LOCAL = ("--allow-private", "--delay", "0")


@pytest.fixture
def site():
    pages = {f"/{name}": page(name)[1] for name in ("a", "b", "secret", "terms")}
    rules = "User-agent: *\nDisallow: /secret\n\nUser-agent: OtherBot\nDisallow: /a\n"
    with serve(pages | {"/robots.txt": rules, "/old": moved("/secret")}) as server:
        yield server


def test_pages_are_recorded_with_their_evidence_and_a_denied_one_is_never_requested(store, site, prov):
    urls = [site.url + path for path in ("/a", "/old")]
    fetched = prov("fetch", *urls, "--terms", f"{site.url}/terms", "--vantage", "office:de", *LOCAL)
    assert (fetched["eligible"], fetched["withheld"]) == (1, {"status": 1, "robots_denied": 1})
    assert "/secret" not in site.requests
    records = {each.url.removeprefix(site.url): each for each in cas.ls(store, all=True)}
    assert (records["/a"].robots, records["/a"].tdm, records["/a"].vantage) == ("allowed", "none", "office:DE")
    assert records["/a"].collector.startswith("prov/")
    assert (records["/terms"].role, records["/secret"].body) == ("terms", None)
    assert "Disallow: /secret" in prov("show", records["/secret"].id, json=False)
    assert (cas.log(store)[0].operation, list(store.path.rglob("*.warc.gz"))) == ("fetch", [])
    assert prov("verify")["ok"]


@pytest.mark.parametrize("option", [("--agent", "OtherBot"), ("--collector", "OtherBot/2.0")])
def test_pages_are_judged_for_the_token_that_was_sent(store, site, prov, option):
    prov("fetch", f"{site.url}/a", f"{site.url}/secret", *option, *LOCAL)
    assert [each.robots for each in cas.ls(store)] == ["denied", "allowed"]


def test_a_list_of_urls_and_a_kept_archive(store, site, prov):
    Path("urls.txt").write_text(f"\ufeff# pages\r\n{site.url}/a\r\n\r\n {site.url}/b \r\nnonsense\r\n")
    fetched = prov("fetch", "--from", "urls.txt", "--warc", "kept.warc.gz", "--in-place", *LOCAL)
    assert (fetched["eligible"], fetched["not_fetched"]) == (2, {"invalid_url": 1})
    assert prov("add", "kept.warc.gz")["added"] == 0
    assert cas.cat(store, next(cas.ls(store)).id).decode() == page("a")[1]


def test_a_removed_url_is_neither_requested_nor_recorded(store, site, prov):
    prov("remove", "--url", f"{site.url}/a", "--reason", "asked", "--yes")
    fetched = cas.fetch(store, [f"{site.url}/a", f"{site.url}/b"], allow_private=True, delay=0)
    assert (fetched.blocked, "/a" in site.requests) == (1, False)
    assert [each.url for each in cas.ls(store)] == [f"{site.url}/b"]


def test_loopback_is_refused_unless_allowed(store, site, prov):
    assert "--allow-private" in prov("fetch", f"{site.url}/a", status=1, json=False)
    assert (site.requests, cas.status(store).eligible) == ([], 0)


def test_an_unreachable_robots_txt_means_no(store, site, prov):
    site.pages["/robots.txt"] = (503, {}, "")
    assert prov("fetch", f"{site.url}/a", *LOCAL)["withheld"] == {"robots_denied": 1}
    assert site.requests == ["/robots.txt"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--grant", "none"], "no grant"),
        (["--in-place"], "--warc"),
        (["--warc", ".prov"], "exists"),
        (["--from", "lost.txt"], "lost.txt cannot be read"),
    ],
)
def test_wrong_options_are_found_before_any_request(store, site, prov, options, message):
    assert message in prov("fetch", f"{site.url}/a", *options, *LOCAL, status=2)["error"]
    assert site.requests == []


def test_nothing_to_fetch_is_wrong_usage(store, prov):
    assert "nothing to fetch" in prov("fetch", status=2)["error"]
    assert "whole http or https URL" in prov("fetch", "urls.txt", status=2)["error"]
