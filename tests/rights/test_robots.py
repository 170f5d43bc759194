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


MISSES = [
    # §2.2.2: escapes of unreserved characters are decoded, so `Allow: /foo/bar/%62%61%7A` covers this path.
    ("/foo/bar/baz", "FooBot"),
    # §2.2.1: a token has no digits, so the RFC says nothing of this agent. The suite has it ignore the group that
    # names it; we obey, as real crawlers such as AI2Bot do.
    ("/foo/bar", "AB42bot"),
    ("/", "AB42bot"),
    # §2.2.2: a URL's non-ASCII octets are percent-encoded before comparison. The suite leaves that to the caller.
    *[("/foo/bar/ツ", "FooBot")] * 2,
    # §2.2.2: /robots.txt is implicitly allowed. The suite is older than that rule.
    *[("/robots.txt", agent) for agent in ("asdfbot", "BarBot", "AB", "XYZ")],
]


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
