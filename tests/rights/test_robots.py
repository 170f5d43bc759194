import base64
import json
import random
import re

import pytest

from cas.rights.robots import MAX_BYTES, matches
from cas.rights.sites import Capture, Sites


def allowed(body, url, agent="FooBot"):
    site = "/".join(url.split("/")[:3])
    sites = Sites([Capture(f"{site}/robots.txt", 0, 200, [], body, 0)], agent, [])
    return sites.judge(url, 0, "text/html").robots == "allowed"


@pytest.fixture
def cases(data):
    lines = (data / "robots/cases.jsonl").read_text().splitlines()
    standard = [case for case in map(json.loads, lines) if case["kind"] == "standard"]
    assert len(standard) == 378
    return [
        (base64.b64decode(case["robots_txt_base64"]), case["url"], case["agent"], case["expected"] == "allowed")
        for case in standard
    ]


# §2.2.2: /robots.txt is implicitly allowed. The suite is older than that rule.
MISSES = [("/robots.txt", agent) for agent in ("asdfbot", "BarBot", "AB", "XYZ")]


def path_of(url):
    return "/" + "".join(url.split("/", 3)[3:])


def test_the_standard_cases_pass_but_where_the_rfc_differs(cases):
    misses = [(path_of(url), agent) for body, url, agent, expected in cases if allowed(body, url, agent) != expected]
    assert sorted(misses) == sorted(MISSES)


@pytest.mark.parametrize(
    ("lines", "path", "expected"),
    [
        ("User-agent: FooBot;Allow: /;Disallow: /p", "/p", False),
        ("User-agent: FooBot;Disallow: /p;Allow: /p", "/p", True),
        ("User-agent: FooBot;Disallow: /*.pdf$", "/a.pdf", False),
        ("User-agent: FooBot;Disallow: /*.pdf$", "/a.pdf?x", True),
        ("User-agent: FooBot;Allow: /a;User-agent: foobot;Disallow: /p", "/p", False),
        ("User-agent: FooBot;Disallow: /a%2Fb", "/a/b", True),
        ("User-agent: FooBot;Disallow: /a%2Ab%24", "/a*b$", False),
        ("User-agent: FooBot;Disallow: /ツ", "/%e3%83%84", False),
        ("User-agent: FooBot;Disallow: /p", "/a/../%70", False),
        ("\ufeffUser-agent: FooBot/1.0;;Disallow: /", "/", False),
        ("User-agent: Foo;Allow: /;User-agent: *;Disallow: /", "/", False),
        ("User-agent: FooBot;Crawl-delay: 1;User-agent: Bar;Disallow: /", "/", False),
        ("User-agent: *;Disallow: /;User-agent: FooBot", "/", True),
        ("Disallow: /;User-agent: *", "/", True),
    ],
)
def test_rules(lines, path, expected):
    assert allowed(lines.replace(";", "\r\n").encode(), f"https://example.org{path}") == expected


def test_an_allow_line_counts_only_as_it_is_spelt():
    body = "User-agent: *\nDisallow: /\nAllow: /ツ\nAllow: /%62".encode()
    assert allowed(body, "https://example.org/%e3%83%84")
    assert allowed(body, "https://example.org/%62")
    assert not allowed(body, "https://example.org/b")


@pytest.mark.parametrize(("crawlers", "robots"), [(["AI2Bot"], "denied"), ([], "allowed")])
def test_a_group_that_names_a_collector_with_digits_always_withholds(crawlers, robots):
    capture = Capture("https://example.org/robots.txt", 0, 200, [], b"User-agent: AI2Bot\nDisallow: /", 0)
    verdict = Sites([capture], "AI2Bot", crawlers).judge("https://example.org/", 0, "text/html")
    assert (verdict.robots, list(verdict.reserved)) == (robots, ["ai_crawler"])


def test_no_agent_means_the_star_group():
    body = b"User-agent: FooBot\nAllow: /\nUser-agent: *\nDisallow: /"
    assert not allowed(body, "https://example.org/", None)


def test_a_line_cut_by_the_size_limit_is_dropped():
    start, end = b"User-agent: *\nDisallow: /\n#", b"\nAllow: /"
    body = start + b"x" * (MAX_BYTES - len(start) - len(end)) + end + b"public\n"
    assert not allowed(body, "https://example.org/private")


def test_matching_agrees_with_a_regular_expression():
    rng = random.Random(1)
    for _ in range(5000):
        pattern, path = (
            "".join(rng.choices("ab/**", k=rng.randrange(7))),
            "".join(rng.choices("ab/", k=rng.randrange(8))),
        )
        end = rng.choice(["", "$"])
        assert matches(pattern + end, path) == bool(re.match(pattern.replace("*", ".*") + end, path)), (pattern, path)


def test_many_wildcards_do_not_backtrack():
    assert not matches("/" + "*a" * 1000 + "b$", "/" + "a" * 8000)
