"""Every page and API route as each role, with a canary in every field that a person or a site can fill."""

import re
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from samples import page, prose, robots, write_jsonl, write_warc
from web.crawling import crawl
from web.world import ARTICLE, DIARY, SECRETS, SENTENCE, record_of

import cas
from cas.web.routes import ROUTES

MARKUP = '"><i id="canary">'
NAMED = "https://members.example/people/Quenneville"
ERASED = "https://members.example/people/Oddvarsson"
# Names, which no pattern finds. Each is in one kind of place, so a failure says where the leak is.
NAMES = ("Quenneville", "Oddvarsson", "Reasonby", "Erasby", "Holdsworth", "Noteworth", "Wherefield", "Rowlandsby")
JARGON = r"`prov |\bprov [a-z]+ --| --[a-z]+|\b[0-9a-f]{12,}\b|\b(?:Commit|Head|pinned|L[0-3]|Vantage|no_text)\b"
JARGON += r"| through (?:root|tester)|rank \d+ of|Stands for|\b1 [Dd]ocuments"

OWN_WORDS = ("/document/raw", "/report", "/takedown")


def said(place):
    return f"{MARKUP} {place} {place}@canary.example"


@pytest.fixture
def planted(filled, user):
    store = filled
    crawled = [
        robots("https://canary.example", f"User-agent: *\nDisallow: /no # {said('robots')}\n"),
        page("https://canary.example/no"),
        page(f"https://canary.example/a?to=url@canary.example&q={MARKUP.replace(' ', '/')}", prose(20)),
        page("https://canary.example/b", prose(21), headers=[("X-Robots-Tag", f"noai, {said('header')}")]),
    ]
    write_warc("c.warc", crawled)
    cas.add(store, "c.warc", source=said("source"), collector=said("collector"), message=said("message"), jobs=1)
    rows = [
        {"url": NAMED, "text": prose(22)},
        {"url": ERASED, "text": prose(23)},
        {"id": "Rowlandsby", "text": prose(24)},
    ]
    cas.add(store, write_jsonl("p.jsonl", rows), source="members", license="CC0-1.0", assume_allowed=True, jobs=1)
    Path("contract.pdf").write_bytes(b"%PDF contract-secret")
    link = {"from": said("from"), "to": said("to"), "document": "contract.pdf", "covers_training": True}
    texts = {key: said(key) for key in ("rights_holder", "content", "territory", "liability")}
    cas.add_grant(store, {"id": "news", "purposes": ["pretraining"], "ends": "2099-06-30", "link": [link], **texts})
    licensed = write_jsonl("n.jsonl", [{"url": "https://press.example/1", "text": prose(25)}])
    cas.add(store, licensed, source="press", kind="licensed", grant="news", dataset="licensed", jobs=1)
    cas.snapshot(store, "chosen", policy="raw", where="url not like '%Wherefield%'", jobs=1)
    cas.pin(store, "chosen", run="run-2", model=said("model"), model_version=said("version"), code=said("code"))
    cas.hold(store, "domain", "harbour.example", reason=f"Holdsworth {said('hold')}")
    cas.review(store, "reject", domain="harbour.example", kind="copyright", note=f"Noteworth {said('note')}")
    cas.remove(store, "url", ERASED, reason=f"Erasby {said('erasure')}", erase=True)
    rule = cas.remove(store, "url", ARTICLE, reason=f"Reasonby {said('reason')}").rule
    user("engineer", f"Eng {MARKUP}").post("/access/ask", snapshot="archive", reason=said("access"))
    fields = {
        **dict.fromkeys(["name", "snapshot", "old", "new"], "v1"),
        **dict.fromkeys(["id", "record"], record_of(store, DIARY)),
        **dict.fromkeys(["q", "value", "values"], ARTICLE),
        **{"kind": "url", "text": SENTENCE, "rule": rule, "reason": "asked", "run": "run-1", "purpose": "pretraining"},
    }
    starts = [f"/document?id={each.id}" for each in cas.ls(store, all=True) if not each.parents]
    starts += [f"/search?{urlencode({'q': each})}" for each in ("members.example", "https://members.example/people")]
    starts += ["/proofs?snapshot=v1&kind=domain&value=orchard.example", "/snapshots/diff?old=archive&new=chosen"]
    return starts, fields


@pytest.mark.parametrize("role", ["governance", "engineer", "auditor"])
def test_every_route(user, planted, role):
    visitor = user(role)
    visits = crawl(visitor, *planted)

    def where(test):
        return sorted({(each.path, found) for each in visits if (found := test(each))})

    assert where(lambda each: each.status >= 500) == []
    assert where(lambda each: each.page and "canary" in each.page.ids) == []
    shown = [each for each in visits if each.page and "· prov</title>" in each.text and not each.path.startswith(OWN_WORDS)]
    assert sorted({(each.path, word) for each in shown for word in re.findall(JARGON, each.page.words)}) == []
    for address, number in {
        count for each in visits if each.page and each.method == "GET" for count in each.page.counts
    }:
        counted = dict(parse_qsl(urlsplit(address).query))
        assert visitor.get("/documents", **counted)["documents"] == number, address
    if role == "governance":
        answered = {each.path.removeprefix("/api") for each in visits if each.status == 200}
        assert {each.path for each in ROUTES.values() if each.method == "GET" and not each.api_only} <= answered
        seen = "".join(each.text for each in visits)
        assert [name for name in ("Quenneville", "Reasonby", "Noteworth", "Wherefield") if name not in seen] == []
        assert "Oddvarsson" not in seen
    else:
        secrets = "|".join([*map(re.escape, (*SECRETS, *NAMES, "contract-secret")), r"\w+(?:@|%40)canary\.example"])
        assert where(lambda each: ", ".join(sorted(set(re.findall(secrets, each.text))))) == []


def test_a_guess_at_a_personal_url_is_not_confirmed(user, planted):
    auditor = user("auditor")

    def answers(url):
        found = auditor.get("/search", q=url) | {"q": None}
        listed = auditor.get("/search", q=f"{url} other.example")["results"][0] | {"q": None}
        return found, listed, auditor.api("GET", "/proofs", snapshot="chosen", kind="url", value=url).json

    assert answers(NAMED) == answers(ERASED) == answers("https://members.example/people/Nobody")
    assert user("governance").get("/proofs", snapshot="chosen", kind="url", value=NAMED)["proof"]["present"]
