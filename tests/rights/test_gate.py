import random

import pytest
from samples import page, prose, robots, texts, write_jsonl, write_warc

import cas
from cas.rights.advice import REMEDIES
from cas.rights.gate import REASONS, decide
from cas.rights.policy import Policy

SITE = "https://a.example"


def licensed(name):
    return f'<link rel="license" href="https://creativecommons.org/licenses/{name}/4.0/">'


CASES = {
    "plain": ({}, []),
    "open": ({"head": licensed("by")}, []),
    "closed": ({"head": licensed("by-nc")}, ["license"]),
    "gone": ({"status": 404}, ["status"]),
    "wall": ({"head": "<title>Just a moment...</title>", "text": "Checking"}, ["challenge"]),
    "private": ({}, ["robots_denied"]),
    "reserved": ({"headers": [("tdm-reservation", "1")]}, ["tdm_reserved"]),
    "private/all": (
        {"status": 500, "headers": [("X-Robots-Tag", "noai")]},
        ["status", "robots_denied", "tdm_reserved"],
    ),
}


@pytest.fixture
def crawl(store):
    pages = [page(f"{SITE}/{path}", **options) for path, (options, _) in CASES.items()]
    cas.add(store, write_warc("c.warc", [robots(SITE, "User-agent: *\nDisallow: /private"), *pages]), source="web")
    return store


def test_every_reason_is_shown_and_the_first_is_counted(crawl):
    expected = {f"{SITE}/{path}": reasons for path, (_, reasons) in CASES.items()}
    assert {each.url: each.reasons for each in cas.ls(crawl)} == expected
    status = cas.status(crawl)
    assert status.withheld == {"challenge": 1, "status": 2, "robots_denied": 1, "tdm_reserved": 1, "license": 1}
    assert (status.eligible, set(status.remedies)) == (2, set(status.withheld))


def test_no_declaration_overrides_evidence(crawl):
    before = cas.status(crawl).withheld
    assert cas.declare_source(crawl, "web", license="CC0-1.0", assume_allowed=True).withheld == before


def test_a_documents_verdict_does_not_depend_on_its_company(crawl):
    cas.add(crawl, write_jsonl("rows.jsonl", texts(3)))
    view, chooser = crawl.view(), random.Random(3)
    everything = view.dataset("main")
    for policy in (Policy(), Policy(False, ()), Policy(False, (), open_only=True, redistributable=True)):
        whole = decide(view, everything, policy)
        assert len(whole.admitted) + sum(whole.withheld.values()) == len(everything)
        assert set(whole.reasons) <= set(REMEDIES)
        for _ in range(20):
            some = type(everything)(chooser.sample(list(everything), 4))
            part = decide(view, some, policy)
            assert all(part.reasons_for(at) == whole.reasons_for(at) for at in some)


@pytest.mark.parametrize(
    ("own", "declared", "pretraining", "research"),
    [
        (None, None, ["license_unknown"], ["license_unknown"]),
        (None, "LicenseRef-Ours", [], []),
        (None, "CC-BY-NC-4.0", ["license"], []),
        ("MIT", None, [], []),
        ("cc-by-nc-4.0", "MIT", ["license"], []),
        ("MIT OR CC-BY-NC-4.0", None, [], []),
        ("ask the author", None, ["license_unknown"], ["license_unknown"]),
        ("ask the author", "MIT", ["license_unknown"], ["license_unknown"]),
    ],
)
def test_a_rows_own_licence_and_the_declared_one_both_count(store, own, declared, pretraining, research):
    cas.add(store, write_jsonl("rows.jsonl", [{"text": prose(1), "license": own}]), license=declared)
    assert list(cas.status(store).withheld) == pretraining
    assert list(cas.status(store, purpose="research").withheld) == research


def test_assume_allowed_is_no_licence_for_what_is_not_from_the_web(store):
    assert cas.add(store, write_jsonl("a.jsonl", [{"text": prose(1)}]), assume_allowed=True).eligible == 0
    assert cas.add(store, write_jsonl("b.jsonl", texts(1)), kind="user", assume_allowed=True).eligible == 0
    assert cas.add(store, write_jsonl("c.jsonl", texts(1, "web")), assume_allowed=True).eligible == 1


def test_later_evidence_overrides_a_declaration_and_reaches_derived_text(store, prov):
    prov("add", write_warc("page.warc", [page(f"{SITE}/")]), "--assume-allowed")
    prov("run", "extract", "pii")
    prov("add", write_warc("robots.warc", [robots(SITE, "User-agent: *\nDisallow: /")]))
    (text,) = cas.ls(store)
    assert (text.kind, text.reasons) == ("derive", ["robots_denied"])


def test_every_reason_has_a_remedy():
    assert tuple(REMEDIES) == REASONS
