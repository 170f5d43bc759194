"""Follows every link and form of the pages, so that a new route is visited without being listed."""

from collections import Counter, deque
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from cas.web.routes import ROUTES

_ALIKE = 2  # addresses that are followed of each shape


class Parsed(HTMLParser):
    """A page's links, its counts with where they lead, and the words that show without opening anything."""

    def __init__(self, html):
        super().__init__()
        self.links, self.counts, self.ids, self._words = [], [], set(), []
        self._hidden, self._count, self._form, self._select = 0, None, None, None
        self.feed(html)
        self.words = " ".join(" ".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self._hidden += tag in ("details", "title", "style")
        self.ids.add(given.get("id"))
        if tag == "a" and given.get("href", "").startswith("/"):
            self.links.append(given["href"])
            self._count = given["href"] if given.get("class") == "count" else None
        elif tag == "form" and given.get("method", "get") == "get" and "action" in given:
            self._form = given["action"], {}
        elif self._form and tag in ("input", "button") and given.get("value") and "name" in given:
            self._form[1].setdefault(given["name"], given["value"])
        elif self._form and tag == "select":
            self._select = given["name"]
        elif self._select and tag == "option" and "value" in given:
            self._form[1][self._select], self._select = given["value"], None

    def handle_endtag(self, tag):
        self._hidden -= tag in ("details", "title", "style")
        if tag == "form" and self._form:
            self.links.append(f"{self._form[0]}?{urlencode(self._form[1])}")
            self._form = self._select = None

    def handle_data(self, data):
        if self._select and data.strip():
            self._form[1][self._select], self._select = data.strip(), None
        if self._count and data.strip():
            self.counts.append((self._count, int(data.replace(",", ""))))
            self._count = None
        if not self._hidden:
            self._words.append(data)


class Visit(NamedTuple):
    method: str
    address: str
    status: int
    text: str
    page: Parsed | None

    @property
    def path(self):
        return urlsplit(self.address).path


def _visit(method, address, answer):
    text = answer.data.decode(errors="replace")
    return Visit(method, address, answer.status_code, text, Parsed(text) if answer.mimetype == "text/html" else None)


def crawl(user, starts):
    """Every page that links lead to, with its API route."""
    waiting, seen, shapes, visits = deque(["/", *starts]), set(), Counter(), []
    while waiting:
        parts = urlsplit(address := waiting.popleft().partition("#")[0])
        asked = dict(parse_qsl(parts.query))
        shape = parts.path, *sorted(asked), asked.get("of"), asked.get("part", "").partition("/")[0], asked.get("kind")
        if address in seen or (shapes[shape] >= _ALIKE and address not in starts):
            continue
        seen.add(address)
        shapes[shape] += 1
        visits.append(_visit("GET", address, user.client.get(address)))
        waiting += visits[-1].page.links if visits[-1].page else ()
        visits.append(_visit("GET", f"/api{address}", user.api("GET", parts.path, **asked)))
    return visits


def call_all(user, fields):
    """Every route, linked or not. This may change the store."""
    visits = []
    for route in sorted(ROUTES.values(), key=lambda each: each.method):
        visits.append(_visit(route.method, f"/api{route.path}", user.api(route.method, route.path, **fields)))
        if not route.api_only:
            answer = user.page(route.method, route.path, **fields)
            answer = user.client.get(answer.location) if answer.location else answer
            visits.append(_visit(route.method, route.path, answer))
    return visits
