import shutil
import socket

import pytest
from web.world import ARTICLE, SENTENCE, record_of

import cas
from cas.core.times import DAY, SECOND
from cas.web import guard
from cas.web.app import create_app
from cas.web.server import listen

ALL = G, E, A = "governance", "engineer", "auditor"
# Written apart from the product's table, so that a new route fails here until someone has said who may use it.
ALLOWED = {
    **dict.fromkeys(["/", "/search", "/document", "/snapshots", "/snapshot", "/snapshots/diff", "/access"], ALL),
    **dict.fromkeys(["/documents", "/site", "/source", "/dataset", "/runs", "/run", "/contracts", "/contract"], ALL),
    **dict.fromkeys(["/history/file", "/check"], (G, A)),
    "/contract/file": (G,),
    **dict.fromkeys(["/search/quotation", "/document/raw", "/access/ask", "/access/end"], (G, E)),
    **dict.fromkeys(["/readers", "/readers/rows"], (G, E)),
    **dict.fromkeys(["/history", "/history/checkpoint", "/reports", "/report", "/takedowns", "/takedown"], (G, A)),
    **dict.fromkeys(["/proofs", "/proofs/file", "/proofs/checker"], (G, A)),
    **dict.fromkeys(["/review", "/review/decide", "/review/decisions", "/review/undo", "/access/decide"], (G,)),
    **dict.fromkeys(["/takedowns/check", "/holds/place", "/holds/release", "/holds/reinstate"], (G,)),
    **{f"/takedown/{each}": (G,) for each in ("reply", "reinstate", "task", "finish", "forget", "sender")},
    **{f"/report/{each}": (G,) for each in ("questions", "save", "publish", "restore", "erase")},
    **dict.fromkeys(["/holds", "/report/status", "/report/published"], (G, A)),
    **dict.fromkeys(["/takedowns/preview", "/takedowns/confirm", "/takedown/receipt", "/takedown/lift"], (G,)),
}


def registered(app):
    for rule in app.url_map.iter_rules():
        if rule.rule not in ("/static/<path:filename>", "/sign-in", "/sign-out"):
            yield from ((method, rule.rule) for method in rule.methods)


def test_every_route_with_every_role_and_with_none(app, user, store):
    users, head = {role: user(role) for role in ALL}, store.folder.head()
    assert {path.removeprefix("/api") for _, path in registered(app)} == set(ALLOWED)
    for method, path in registered(app):
        plain, is_api = path.removeprefix("/api"), path.startswith("/api")
        stranger = app.test_client().open(path, method=method)
        assert stranger.status_code == (401 if is_api else 303), path
        assert is_api or stranger.location.startswith("/sign-in")
        for role, each in users.items():
            status = (each.api if is_api else each.page)(method, plain).status_code
            assert status in ((200, 400) if role in ALLOWED[plain] else (403,)), (role, method, path)
    assert store.folder.head() == head


def test_a_route_that_names_no_right_is_closed(app, user):
    app.add_url_rule("/forgotten", "forgotten", lambda: "text")
    assert user(G).page("GET", "/forgotten").status_code == 403


def test_odd_fields_get_an_error_and_never_a_failure(app, user, filled):
    counsel, rule = user(G), cas.remove(filled, "domain", "other.example", reason="asked").rule
    good = {
        **dict.fromkeys(["name", "snapshot", "old", "new"], "v1"),
        **dict.fromkeys(["id", "record", "after"], record_of(filled, ARTICLE)),
        **dict.fromkeys(["q", "value", "values"], ARTICLE),
        **dict.fromkeys(["start", "piece", "skip", "rank", "records", "hours"], "0"),
        **dict.fromkeys(["reason", "run", "request", "delivery"], "x"),
        "kind": "url",
        "text": SENTENCE,
        "rule": rule,
    }
    for method, path in registered(app):
        for odd in ("\0", "../..", "9" * 15, *([[1]] if method == "POST" else [])):
            for names in (good, ["q", "value", "values", "text", "start", "domain", "dataset"]):
                if path.startswith("/api") and method != "HEAD":
                    answer = counsel.api(method, path.removeprefix("/api"), **good | dict.fromkeys(names, odd))
                    assert answer.status_code in (200, 400, 403), (path, odd)


def test_the_cookie_opens_no_api_and_the_token_no_page(app, user):
    each = user(G)
    assert each.client.get("/api/").status_code == 401
    assert app.test_client().get("/", headers={"Authorization": f"Bearer {each.token.token}"}).status_code == 303
    each.token.token = each.token.token[:-1] + ("1" if each.token.token[-1] == "0" else "0")
    each.get("/", status=401)


@pytest.mark.parametrize("end", ["revoked", "expired"])
def test_a_token_ends_with_its_sessions(user, store, clock, end):
    each = user(E)
    each.get("/")
    if end == "revoked":
        cas.revoke_token(store, "the ENGINEER")
    else:
        clock.advance(31 * DAY)
    each.get("/", status=401)
    assert each.page("GET", "/").status_code == 303
    assert each.client.post("/sign-in", data={"token": each.token.token}).status_code == 401
    assert [token.state for token in cas.list_tokens(store)] == [end]


def test_a_session_ends_at_sign_out_or_in_time(app, user, clock):
    first, second = user(A), user(A)
    (cookie,) = first.client._cookies.values()
    assert cookie.http_only and cookie.same_site == "Lax" and first.token.token not in cookie.value
    first.page("POST", "/sign-out")
    first.client.set_cookie(cookie.key, cookie.value)
    assert (first.page("GET", "/").status_code, second.page("GET", "/").status_code) == (303, 200)
    clock.advance(guard.SESSION_SECONDS * SECOND)
    assert second.page("GET", "/").status_code == 303


def test_no_file_holds_a_secret_and_a_copy_of_the_store_has_no_tokens(store, tmp_path):
    head, made = store.folder.head(), cas.create_token(store, "Counsel", G)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(made.token[-64:].encode() in path.read_bytes() for path in files)
    (kept,) = (path for path in files if made.id in path.name)
    assert kept.stat().st_mode & 0o77 == 0 and not kept.is_relative_to(store.path) and store.folder.head() == head
    assert cas.list_tokens(cas.Store(shutil.copytree(store.path, tmp_path / "copy"))) == []


def test_a_form_needs_its_secret_and_this_origin(user, store):
    counsel, other = user(G), user(G, "Another")
    form = {"kind": "domain", "values": "a.example", "reason": "asked", "records": "0"}
    for secret, headers in [
        ("", {}),
        ("é", {}),
        (other.csrf, {}),
        (counsel.csrf, {"Origin": "http://localhost:1"}),
        (counsel.csrf, {"Origin": "null"}),
        (counsel.csrf, {"Sec-Fetch-Site": "same-site"}),
    ]:
        answer = counsel.client.post("/takedowns/confirm", data={**form, "csrf": secret}, headers=headers)
        assert answer.status_code == 403 and not cas.list_rules(store)
    assert counsel.page("POST", "/takedowns/confirm", **form).status_code == 303 and cas.list_rules(store)
    foreign = {"Origin": "https://other.example"}
    assert counsel.client.post("/sign-in", data={"token": other.token.token}, headers=foreign).status_code == 403


@pytest.mark.parametrize("onward", ["//other.example", "/\\other.example", "https://other.example", "/\t/a", "/a\n"])
def test_signing_in_leads_only_to_this_site(user, onward):
    each = user(A)
    for asked, expected in ((onward, "/"), ("/search?q=a.example", "/search?q=a.example")):
        answer = each.client.post("/sign-in", query_string={"next": asked}, data={"token": each.token.token})
        assert answer.location == expected


def test_only_the_named_host_is_answered(store):
    client, token = create_app(store, url="https://prov.example").test_client(), cas.create_token(store, "A", A).token
    statuses = {"prov.example": 200, "[::1]:80": 200, "localhost.other.example": 421, "other.example": 421}
    assert {host: client.get("/sign-in", headers={"Host": host}).status_code for host in statuses} == statuses
    answer = client.post("/sign-in", data={"token": token}, headers={"Origin": "https://prov.example"})
    assert "Secure" in answer.headers["Set-Cookie"] and "Strict-Transport-Security" in answer.headers


def test_the_network_needs_tls_and_nothing_is_bound_before_that_is_settled(store, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it went on to listen"))
    for options, message in [
        ({"host": "0.0.0.0"}, "TLS proxy"),
        ({"host": "0.0.0.0", "url": "http://localhost"}, "unencrypted"),
        ({"url": "http://prov.example"}, "unencrypted"),
        ({"url": "https://prov.example/under"}, "has a path"),
        ({"url": "prov.example"}, "must look like"),
    ]:
        with pytest.raises(cas.ProvError, match=message):
            listen(store, **options)


def test_a_request_past_the_limit_or_not_json_is_refused(user):
    each = user(G)
    each.post("/search/quotation", status=413, text="a" * (1 << 20))
    headers = {"Authorization": f"Bearer {each.token.token}"}
    for body in (b"[]", b"{", b"[" * 100_000, b'{"text": "\\ud800"}'):
        assert each.client.post("/api/search/quotation", data=body, headers=headers).status_code == 400
