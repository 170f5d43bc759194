"""No channel takes raw text to an engineer or an auditor, but for access that another person granted."""

import pytest
from samples import prose, write_jsonl
from web.world import ARTICLE, DIARY, DIARY_TEXT, EMAIL, SECRETS, SENSITIVE, SENTENCE, record_of

import cas
from cas.steps.pii import entities
from cas.web import access, browsing, searching


def checks(store):
    return {each["name"]: each["result"] for each in cas.report(store, "checklist", "v1").to_dict()["checks"]}


def everything_seen_by(each, store):
    asked = [("/", {}), ("/history", {}), ("/takedowns", {}), ("/access", {}), ("/review", {})]
    asked += [("/search", {"q": f"{site}.example"}) for site in ("orchard", "harbour", "members")]
    asked += [("/document", {"id": record.id}) for record in cas.ls(store, all=True)]
    for name in ("archive", "v1"):
        asked += [("/snapshot", {"name": name}), ("/proofs/file", {"snapshot": name, "kind": "url", "value": ARTICLE})]
    asked += [("/report", {"snapshot": "archive", "kind": kind}) for kind in cas.reports.report.REPORTS]
    answers = [channel("GET", path, **fields) for path, fields in asked for channel in (each.api, each.page)]
    assert {answer.status_code for answer in answers} == {200, 403}
    return b"".join(answer.data for answer in answers).decode(errors="replace")


def test_no_page_or_answer_holds_a_secret(user, filled):
    cas.remove(filled, "domain", "other.example", reason=f"{EMAIL} asked")
    engineer, auditor = (everything_seen_by(user(role), filled) for role in ("engineer", "auditor"))
    assert [secret for secret in (*SECRETS, "visitor%40") if secret in engineer + auditor] == []
    assert f"{SENTENCE} Write to [EMAIL]" in engineer
    assert SENTENCE not in auditor and prose(3)[:40] not in auditor and "Disallow: /members/" in auditor
    assert cas.show(filled, record_of(filled, DIARY)).body not in engineer + auditor


def test_a_preview_says_why_it_is_missing(user, filled):
    engineer = user("engineer")

    def preview(url):
        return engineer.get("/document", id=record_of(filled, url))["preview"]

    cas.add(filled, write_jsonl("t.jsonl", [{"url": "https://t.example/", "text": f"Mail {EMAIL} now."}]), jobs=1)
    assert preview("https://t.example/")["text"] == "Mail [EMAIL] now."
    assert "personal data" in preview(DIARY)["why_not"]
    assert "sensitive" in preview(SENSITIVE)["why_not"]
    assert "no plain text" in preview("https://orchard.example/members/prices")["why_not"]
    cas.remove(filled, "url", ARTICLE, reason="asked")
    assert "removed" in preview(ARTICLE)["why_not"]
    user("governance").post("/document/raw", status=403, id=record_of(filled, ARTICLE))


def test_a_personal_source_shows_once_pii_has_masked_it(user, filled, monkeypatch):
    def names(text, model):
        return [entities.Span("name", 0, 15)] if text.startswith("Zorvath") else []

    monkeypatch.setattr(entities, "load", lambda model: None)
    monkeypatch.setattr(entities, "find", names)
    cas.run(filled, ["pii"], jobs=1)
    shown = user("engineer").get("/document", id=record_of(filled, DIARY))
    assert shown["preview"]["text"] == "[NAME]" + DIARY_TEXT[15:]


def test_a_quotation_is_no_oracle(user, filled):
    engineer, counsel = user("engineer"), user("governance")

    def overlaps(each, text):
        return [(hit["overlap"], hit["passage"]) for hit in each.post("/search/quotation", text=text)["hits"]]

    right, wrong = (f"{SENTENCE} Write to {name}@orchard.example" for name in ("grower", "seller"))
    assert overlaps(engineer, right) == overlaps(engineer, wrong) != []
    assert engineer.post("/search/quotation", text=DIARY_TEXT)["paging"]["total"] == 0
    assert overlaps(counsel, DIARY_TEXT) == [(1, None)]
    assert (cas.log(filled)[0].operation, cas.log(filled)[0].details["actor"]) == ("access", "The governance")
    assert SENTENCE[:20] in engineer.client.get(engineer.page("POST", "/search/quotation", text=right).location).text
    with searching._scanning:
        engineer.post("/search/quotation", status=503, text=SENTENCE)


def test_a_digest_is_no_oracle(user, filled):
    digest = cas.show(filled, record_of(filled, ARTICLE)).body
    assert user("engineer").get("/search", q=digest)["hits"] == []
    user("auditor").get("/proofs", status=403, snapshot="v1", kind="hash", value=digest)
    assert user("governance").get("/proofs", snapshot="v1", kind="hash", value=digest)["proof"]["present"]


def test_a_failure_tells_nothing(user, filled, monkeypatch, caplog):
    monkeypatch.setattr(browsing, "evidence_for", lambda *_: int(DIARY_TEXT))
    for channel in (user("engineer").api, user("auditor").page):
        answer = channel("GET", "/document", id=record_of(filled, DIARY))
        assert answer.status_code == 500 and "Zorvath" not in answer.text
    assert "Zorvath" in caplog.text


def test_raw_access_is_asked_for_granted_used_and_ends(user, filled, clock):
    engineer, colleague, counsel = user("engineer"), user("engineer", "A colleague"), user("governance")
    diary = record_of(filled, DIARY)
    request = engineer.post("/access/ask", record=diary[:12], reason="A masking fault", hours=2)["id"]
    engineer.post("/document/raw", status=403, id=diary)
    user("governance", "the  ENGINEER").post("/access/decide", status=403, request=request, decision="approve")
    assert colleague.get("/access")["requests"] == []
    assert counsel.post("/access/decide", request=request, decision="approve")["decided_by"] == "The governance"
    colleague.post("/access/end", status=400, request=request)
    colleague.post("/document/raw", status=403, id=diary)
    engineer.post("/document/raw", status=403, id=record_of(filled, ARTICLE))
    assert engineer.post("/document/raw", id=diary)["text"] == DIARY_TEXT
    assert [(each.operation, each.author) for each in cas.log(filled, 3)] == [
        ("access", f"The {role} through tester") for role in ("engineer", "governance", "engineer")
    ]
    clock.advance(2 * access.HOUR)
    engineer.post("/document/raw", status=403, id=diary)
    counsel.post("/access/decide", status=403, request=request, decision="approve")
    assert engineer.get("/access")["requests"][0]["state"] == "expired" and cas.verify(filled, jobs=1).ok
    signed = b"".join(path.read_bytes() for name in ("commits", "objects") for path in (filled.path / name).iterdir())
    assert b"The engineer" not in signed and b"masking fault" not in signed


@pytest.mark.parametrize("end", ["deny", "end"])
def test_access_that_is_denied_or_ended_opens_nothing(user, filled, end):
    engineer, counsel = user("engineer"), user("governance")
    request = engineer.post("/access/ask", snapshot="archive", reason="A test")["id"]
    counsel.post("/access/decide", request=request, decision="deny" if end == "deny" else "approve")
    if end == "end":
        assert EMAIL in engineer.post("/document/raw", id=record_of(filled, ARTICLE))["text"]
        engineer.post("/document/raw", status=403, id=record_of(filled, DIARY))
        counsel.post("/access/end", request=request)
    engineer.post("/document/raw", status=403, id=record_of(filled, ARTICLE))


def test_nothing_raw_is_sent_unless_it_was_signed(user, filled, monkeypatch):
    counsel = user("governance")
    monkeypatch.setenv("PROV_KEY", "no-such-key")
    answer = counsel.api("POST", "/document/raw", id=record_of(filled, DIARY))
    assert answer.status_code == 403 and "Zorvath" not in answer.text


def test_the_checklist_reads_the_servers_entries(user, filled):
    counsel, other, diary = user("governance"), user("governance", "Another"), record_of(filled, DIARY)
    request = counsel.post("/access/ask", record=diary, reason="A complaint")["id"]
    counsel.post("/access/decide", status=403, request=request, decision="approve")
    other.post("/access/decide", request=request, decision="approve")
    assert counsel.post("/document/raw", id=diary)["record"]["details"]["metadata"] == {"nickname": "metadata-secret"}
    assert checks(filled)["engineers_see_masked_data"] == "pass"
    other.post("/document/raw", id=diary)
    assert checks(filled)["engineers_see_masked_data"] == "fail"


def test_urls_and_names_are_masked_as_exports_mask_them(user, store):
    url = "https://x.example/@ann?phone=5552671&password=hunter2&access_token=SECRETTOKEN&page=2"
    rows = [{"url": url, "text": prose(1)}]
    cas.add(store, write_jsonl("t.jsonl", rows), license="MIT", source=f"from {EMAIL}", jobs=1)
    cas.run(store, ["pii"], jobs=1)
    cas.snapshot(store, "v1")
    (row,) = cas.Reader(store, "v1")
    cas.remove(store, "url", url, reason=f"The owner of {url} asked")
    asked = [("/", {}), ("/search", {"q": "x.example"}), ("/document", {"id": row["id"]})]
    asked += [("/history", {}), ("/takedowns", {}), ("/report", {"kind": "summary", "snapshot": "v1"})]
    for each in (user("engineer"), user("auditor")):
        assert each.get("/document", id=row["id"])["record"]["url"] == row["url"] != url
        seen = "".join(how("GET", path, **fields).text for path, fields in asked for how in (each.api, each.page))
        assert [secret for secret in ("5552671", "hunter2", "SECRETTOKEN", EMAIL) if secret in seen] == []
    assert user("governance").get("/document", id=row["id"])["record"]["url"] == url


def test_a_subject_in_a_reason_is_masked(user, store):
    rows = [{"text": prose(n), "user": name} for n, name in enumerate(["cust-778899", "4711", "cust-112233"])]
    cas.add(store, write_jsonl("t.jsonl", rows), license="MIT", fields={"subject": "user"}, jobs=1)
    cas.snapshot(store, "v1", policy="raw")
    asked = [("/document", {"id": each.id}) for each in cas.ls(store)]
    cas.hold(store, "subject", "cust-112233", reason="case of Cust-112233")
    rule = cas.remove(store, "subject", ["cust-778899", "4711"], reason="from cust-778899 and 4711.").rule
    cas.restore(store, kind="subject", values="4711")
    assert "Only subject ids were matched" in user("governance").page("GET", "/takedown", rule=rule).text
    asked += [("/history", {}), ("/takedowns", {}), ("/takedown", {"rule": rule})]
    asked += [("/report", {"kind": kind, "snapshot": "v1", "format": "json"}) for kind in cas.reports.report.REPORTS]
    auditor = user("auditor")
    seen = "".join(how("GET", path, **fields).text for path, fields in asked for how in (auditor.api, auditor.page))
    assert [secret for secret in ("t-778899", "t-112233", "and 4711") if secret in seen] == []
    assert auditor.get("/takedown", rule=rule)["reason"] is None
    assert "4711." not in cas.report(store, "summary", "v1").markdown()
    assert user("governance").get("/takedown", rule=rule)["reason"] == "from cust-778899 and 4711."


@pytest.mark.parametrize("form", ["https://f.example/tel/{}", "<https://f.example/tel/./{}>"])
def test_a_url_is_no_oracle(user, store, form):
    rows = [{"url": "https://f.example/tel/4155552671", "text": prose(1)}]
    cas.add(store, write_jsonl("t.jsonl", rows), license="MIT", assume_allowed=True, jobs=1)
    cas.snapshot(store, "v1", policy="raw")

    def answers(each):
        for url in map(form.format, (4155552671, 4155552672)):
            proof = each.get("/proofs", snapshot="v1", kind="url", value=url)["proof"]
            yield len(each.get("/search", q=url)["hits"]), proof["present"]

    assert list(answers(user("auditor"))) == [(1, True), (1, True)]
    assert list(answers(user("governance"))) == [(1, True), (0, False)]
