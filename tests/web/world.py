"""A small store for the server's tests. Each secret lies in a different place of it."""

import re
import threading
from contextlib import contextmanager

from samples import page, prose, robots, write_jsonl, write_warc
from waitress import wasyncore

import cas
from cas.web.server import listen

ARTICLE = "https://orchard.example/pruning"
SENTENCE = "Apple trees are pruned in late winter while they are dormant and the crown is easy to see."
EMAIL = "grower@orchard.example"
DIARY = "https://members.example/diary/1"
DIARY_TEXT = "Zorvath Quillby walked to the harbour and wrote this in the members diary one morning."
SENSITIVE = "https://harbour.example/letter"
SCRIPTED = "https://harbour.example/<script>document.title='run'</script>/"
SECRETS = (EMAIL, "Zorvath", "header-secret", "metadata-secret", "I am gay", "entity&#64;", "entity@", "visitor@")


def fill(store):
    notice = "All rights reserved."
    write_warc(
        "crawl.warc",
        [
            robots("https://orchard.example", "User-agent: *\nDisallow: /members/\n"),
            robots("https://harbour.example"),
            page(ARTICLE, f"{SENTENCE} Write to {EMAIL}. {prose(1)}", headers=[("X-Note", "header-secret")]),
            page("https://orchard.example/members/prices", f"Ask entity&#64;orchard.example today. {prose(2)}"),
            page("https://orchard.example/gone?from=visitor%40mail.example", status=404),
            page("https://harbour.example/column", head='<meta name="tdm-reservation" content="1">'),
            page("https://harbour.example/tides", prose(3)),
            page("https://harbour.example/tides?print=1", prose(3)),
            page(SENSITIVE, f"{prose(4)} I am gay. {prose(5)}"),
            page(SCRIPTED, f"&lt;img src=x onerror=\"document.title='run'\"&gt; {prose(6)}<script>alert(1)</script>"),
            *(page(f"https://harbour.example/news/{n}", f"{prose(f'news{n}')} {notice}") for n in range(3)),
        ],
    )
    cas.add(store, "crawl.warc", source="spring-crawl", collector="ExampleBot/1.0", vantage="datacenter:DE", jobs=1)
    cas.snapshot(store, "archive", policy="raw", jobs=1)
    cas.run(store, ["extract", "copyright", "pii", "dedup"], jobs=1)
    cas.review(store, "approve", kind="sample")
    cas.snapshot(store, "v1", jobs=1)
    cas.pin(store, "v1", run="run-1", model="example-1b")
    cas.export(store, "v1", "shards", run="run-1", jobs=1)
    cas.register_source(store, {"name": "members", "kind": "user", "personal_data": ["names"]})
    rows = [
        {"url": DIARY, "text": DIARY_TEXT, "nickname": "metadata-secret"},
        {"url": "javascript:document.title='run'", "text": prose(7)},
    ]
    cas.add(store, write_jsonl("members.jsonl", rows), source="members", license="CC0-1.0", assume_allowed=True, jobs=1)


def record_of(store, url):
    """The fetch or import."""
    return next(each.id for each in cas.ls(store, all=True) if each.url == url and not each.parents)


class User:
    """Holds a token, and has signed in with it."""

    def __init__(self, app, store, role, name=None):
        self.token = cas.create_token(store, name or f"The {role}", role)
        self.client = app.test_client()
        self.client.post("/sign-in", data={"token": self.token.token})
        self.csrf = re.search(r'name="csrf" value="([^"]+)"', self.client.get("/access").text)[1]

    def api(self, method, path, /, **fields):
        sent = {"json": fields} if method == "POST" else {"query_string": fields}
        headers = {"Authorization": f"Bearer {self.token.token}"}
        return self.client.open(f"/api{path}", method=method, headers=headers, **sent)

    def page(self, method, path, /, **fields):
        sent = {"data": {"csrf": self.csrf, **fields}} if method == "POST" else {"query_string": fields}
        return self.client.open(path, method=method, **sent)

    def get(self, path, /, status=200, **fields):
        return self._checked(self.api("GET", path, **fields), status)

    def post(self, path, /, status=200, **fields):
        return self._checked(self.api("POST", path, **fields), status)

    @staticmethod
    def _checked(response, status):
        assert response.status_code == status, response.text
        return response.json


@contextmanager
def running(server):
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.task_dispatcher.shutdown()
        server.trigger.pull_trigger(lambda: wasyncore.close_all(server._map))
        thread.join(10)


@contextmanager
def serving(store, **options):
    """The real server, on a free loopback port."""
    server, address = listen(store, port=0, **options)
    with running(server):
        yield address
