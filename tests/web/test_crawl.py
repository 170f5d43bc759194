"""Every page and API route as each role, with a canary in every field that a person or a site can fill."""

import re
from urllib.parse import parse_qsl, urlsplit

import pytest
from web.canaries import ERASED, MARKUP, NAMED, NAMES
from web.crawling import call_all, crawl
from web.world import SECRETS

from cas.web.routes import ROUTES

COMMANDS = r"`prov |\bprov [a-z]+ --| --[a-z]+"
JARGON = r"\b[0-9a-f]{12,}\b|\b(?:Commit|Head|pinned|L[0-3]|Vantage|no_text)\b"
JARGON += r"| through (?:root|tester)|rank \d+ of|Stands for|\b1 [Dd]ocuments"

OWN_WORDS = ("/document/raw",)


@pytest.mark.parametrize("role", ["governance", "engineer", "auditor"])
def test_every_route(user, planted, role):
    visitor = user(role)
    previewed = visitor.page("POST", "/takedowns/preview", kind="domain", values="canary.example", reason=MARKUP)
    visits = crawl(visitor, [*planted[0], *filter(None, [previewed.location])])
    counts = {count for each in visits if each.page for count in each.page.counts}
    for address, number in counts:
        assert visitor.get("/documents", **dict(parse_qsl(urlsplit(address).query)))["documents"] == number, address
    assert len(counts) > 50
    visits += call_all(visitor, planted[1])

    def where(test):
        return sorted({(each.path, found) for each in visits if (found := test(each))})

    assert where(lambda each: each.status >= 500) == []
    assert where(lambda each: each.page and "canary" in each.page.ids) == []
    shown = [
        each for each in visits if each.page and "· prov</title>" in each.text and not each.path.startswith(OWN_WORDS)
    ]
    jargon = {True: f"{COMMANDS}|{JARGON}", False: COMMANDS}  # an error may repeat an id that it was sent
    assert {
        (each.path, word)
        for each in shown
        for word in re.findall(jargon[each.method == "GET" and each.status == 200], each.page.words)
    } == set()
    if role == "governance":
        answered = {each.path.removeprefix("/api") for each in visits if each.status == 200}
        assert {each.path for each in ROUTES.values() if each.method == "GET" and not each.api_only} <= answered
        seen = "".join(each.text for each in visits)
        assert [name for name in ("Quenneville", "Reasonby", "Noteworth", "Wherefield") if name not in seen] == []
        assert where(lambda each: "Oddvarsson" in each.text and not each.path.endswith(("/receipt", "/reply"))) == []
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
    assert answers(NAMED.replace("//", "//m.")) == answers("https://m.members.example/people/Nobody")
    assert user("governance").get("/proofs", snapshot="chosen", kind="url", value=NAMED)["proof"]["present"]
